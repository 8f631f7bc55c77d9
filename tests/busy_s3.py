"""`python -m busy_s3 PORT NAME`: moto's S3, too busy at first for keys that hold NAME."""

import sys
from collections import Counter

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response, run_simple

storage, asked = DomainDispatcherApplication(create_backend_app), Counter()


@Request.application
def busy(request):
    asked[request.method, request.path] += 1
    if sys.argv[2] in request.path and asked[request.method, request.path] == 1:
        return Response("<Error><Code>SlowDown</Code></Error>", 503)
    return storage


if __name__ == "__main__":
    run_simple("127.0.0.1", int(sys.argv[1]), busy, threaded=True)
