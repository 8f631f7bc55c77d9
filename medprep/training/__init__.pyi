from .assembly import read_samples as read_samples
from .images import Images as Images
from .masks import lies_on as lies_on
from .masks import rows_by_image as rows_by_image
from .pixels import Pixels as Pixels
from .pixels import converted_images as converted_images
from .samples import Omission as Omission
from .samples import Samples as Samples
