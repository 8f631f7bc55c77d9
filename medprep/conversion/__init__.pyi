from .command import convert as convert
from .read_back import PixelReader as PixelReader
from .read_back import StoredFrame as StoredFrame
from .read_back import choose_format as choose_format
from .recipes import saved_recipe as saved_recipe
from .state import read_records as read_records
from .versions import read_versions as read_versions
