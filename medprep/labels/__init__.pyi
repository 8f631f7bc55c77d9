from .codes import MASK_NOTES as MASK_NOTES
from .codes import MASK_REASONS as MASK_REASONS
from .mask_table import MaskRow as MaskRow
from .mask_table import MaskStore as MaskStore
from .mask_table import select_class as select_class
from .masks import verify_masks as verify_masks
from .runs.dialects import DIALECTS as DIALECTS
