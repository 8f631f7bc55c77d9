"""What `training` and `review` still import, until they are on the shared join."""

from typing import Any

from medprep.splitting import labelling as new
from medprep.splitting.old import labelling
from medprep.splitting.old.sheet import Sheet


def read_labels(table: Any, *arguments: Any, **keywords: Any) -> Any:
    module: Any = labelling if isinstance(table, Sheet) else new
    return module.read_labels(table, *arguments, **keywords)
