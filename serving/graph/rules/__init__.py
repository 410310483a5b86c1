"""The rules that change scores, one to a file. `afra.schemas.request.RULES` names them and their fields."""
