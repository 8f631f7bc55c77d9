from .assembly import read_samples as read_samples
from .images import Images as Images
from .samples import Omission as Omission
from .samples import Samples as Samples
