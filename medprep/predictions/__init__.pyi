from .cases import case_name as case_name
from .options import RleOptions as RleOptions
from .options import SegOptions as SegOptions
