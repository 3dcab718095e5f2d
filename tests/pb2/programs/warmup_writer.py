"""Writes the warm-up file of a SavedModel, and reads it back."""

import numpy as np
import tensorflow as tf
from tensorflow.core.example import example_pb2
from tensorflow_serving.apis import classification_pb2, model_pb2, predict_pb2, prediction_log_pb2

logs = []
for batch in (1, 4):
    request = predict_pb2.PredictRequest(
        model_spec=model_pb2.ModelSpec(name="ranker", signature_name="serving_default"),
        inputs={"ids": tf.make_tensor_proto(np.arange(batch * 3).reshape(batch, 3))},
    )
    request.inputs["query"].CopyFrom(tf.make_tensor_proto(["red shoes"] * batch))
    logs.append(prediction_log_pb2.PredictionLog(predict_log=prediction_log_pb2.PredictLog(request=request)))

example = example_pb2.Example()
example.features.feature["price"].float_list.value.extend([9.5])
request = classification_pb2.ClassificationRequest()
request.input.example_list.examples.append(example)
logs.append(prediction_log_pb2.PredictionLog(classify_log={"request": request}))

with tf.io.TFRecordWriter("tf_serving_warmup_requests") as writer:
    for log in logs:
        writer.write(log.SerializeToString(deterministic=True))

for record in tf.data.TFRecordDataset("tf_serving_warmup_requests").as_numpy_iterator():
    print(prediction_log_pb2.PredictionLog.FromString(record).WhichOneof("log_type"), record.hex())
