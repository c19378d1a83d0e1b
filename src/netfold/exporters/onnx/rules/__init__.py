"""How each canonical op is spelt in ONNX. Importing this fills the table."""

from netfold.ir.tables import import_families

import_families(__name__)
