//! TFRecord files, and the `PredictionLog` records of TensorFlow Serving's warm-up files.

use super::raw::number;
use crate::schema::tfserving::fields::{predict_log, prediction_log};
use crate::tensor::{Result, invalid};
use crate::wire::Fields;

const OTHER_LOGS: [(u32, &str); 5] = [
    (prediction_log::CLASSIFY_LOG, "classify_log"),
    (prediction_log::REGRESS_LOG, "regress_log"),
    (prediction_log::MULTI_INFERENCE_LOG, "multi_inference_log"),
    (prediction_log::PREDICT_STREAMED_LOG, "predict_streamed_log"),
    (5, "session_run_log"),
];

/// Reads the payload of the record at the front of `input`, and advances past it.
pub fn read<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = number(checked(input, 8, "length")?);
    checked(input, length, "payload")
}

/// Takes `length` bytes and the checksum that follows them.
fn checked<'a>(input: &mut &'a [u8], length: usize, what: &str) -> Result<&'a [u8]> {
    let (Some(bytes), Some(checksum)) = (input.split_off(..length), input.split_off(..4)) else {
        return Err(invalid!("the file is truncated: it ends inside the record's {what}"));
    };
    if number(checksum) != masked_checksum(bytes) as usize {
        return Err(invalid!("the CRC of its {what} is wrong: the file is damaged, compressed or not a TFRecord file"));
    }
    Ok(bytes)
}

pub fn masked_checksum(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

/// The serialized `PredictRequest` in a `PredictionLog`.
pub fn predict_request(log: &[u8]) -> Result<Vec<u8>> {
    let (mut found, mut fields) = (Err("no log"), Fields::new(log));
    while let Some(field) = fields.read()? {
        if field.number == prediction_log::PREDICT_LOG {
            // The occurrences of a message merge, just as their concatenation does.
            let mut request: Vec<u8> = found.unwrap_or_default();
            field.message()?.for_each(predict_log::REQUEST, |part| part.bytes().map(|part| request.extend(part)))?;
            found = Ok(request);
        } else if let Some(&(_, kind)) = OTHER_LOGS.iter().find(|(number, _)| *number == field.number) {
            found = Err(kind);
        }
    }
    found.map_err(|kind| invalid!("the PredictionLog holds {kind}, and only predict_log can be read"))
}
