from .cases import case_name as case_name
