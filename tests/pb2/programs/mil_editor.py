"""Walks a MIL program: swaps its activations, renames an output, drops what is unused, and adds an operation."""

import sys
from collections import Counter
from pathlib import Path

from coremltools.proto import MIL_pb2

program = MIL_pb2.Program()
program.ParseFromString(Path(sys.argv[1]).read_bytes())
function = program.functions["main"]
block = function.block_specializations[function.opset]
print(sorted(Counter(operation.type for operation in block.operations).items()))

for operation in block.operations:
    if operation.type == "relu":
        operation.type = "tanh"
    elif operation.type == "const":
        value = operation.attributes["val"]
        tensor = value.type.tensorType
        shape = [dim.constant.size for dim in tensor.dimensions]
        print(operation.outputs[0].name, value.WhichOneof("value"), MIL_pb2.DataType.Name(tensor.dataType), shape)
    elif operation.type == "linear":
        del operation.inputs["bias"]

used = {binding.name for each in block.operations for given in each.inputs.values() for binding in given.arguments}
for index in reversed(range(len(block.operations))):
    if block.operations[index].outputs[0].name not in used | set(block.outputs):
        del block.operations[index]

last = block.operations[-1].outputs[0]
softmax = block.operations.add(type="softmax")
softmax.inputs["x"].arguments.add().name = last.name
softmax.outputs.add(name="probabilities").type.CopyFrom(last.type)
softmax.attributes["name"].immediateValue.tensor.strings.values.append("probabilities")
block.outputs[:] = ["probabilities"]
print(program, program.SerializeToString(deterministic=True).hex())
