from .command import convert as convert
