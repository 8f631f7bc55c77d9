from .options import ExportOptions as ExportOptions
