from .command import convert as convert
from .recipes import saved_recipe as saved_recipe
from .state import read_records as read_records
