"""Turns schemas into Python modules, for `tensorwire generate` and for the modules that tensorwire bundles.

`sources` and `descriptor_sets` read descriptors, `linking` gives each its module, `modules`, `stubs` and `services`
write the text of the three files, and `output` saves them. `plugin` does the same for protoc and buf.
"""
