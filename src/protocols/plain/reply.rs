//! Outputs as a JSON object, or as a list of records.

use crate::json::{ElementWriter, write_text};
use crate::tensor::{self, Arrays, invalid};
use crate::transport::{Result, status};

/// `records` is how many the request had, if it was a list of them.
pub fn write_reply(out: &mut Vec<u8>, outputs: &Arrays, records: Option<usize>) -> Result<()> {
    let writers = outputs
        .iter()
        .map(|(name, array)| ElementWriter::standard(array).map_err(|error| error.in_tensor("output", name)));
    let mut writers = writers.collect::<tensor::Result<Vec<_>>>().map_err(status::unwritable)?;
    let Some(count) = records else { return write_object(out, outputs, &mut writers, 0) };
    // A scalar can belong to a lone record.
    if let Some((name, array)) = outputs.iter().find(|(_, array)| *array.shape.first().unwrap_or(&1) != count) {
        let found = array.described();
        return Err(invalid!(
            "output {name:?}: expected a row for each of the {count} records, got {found}; send an object of inputs to \
             get outputs of any shape"
        )
        .into());
    }
    out.push(b'[');
    for row in 0..count {
        out.extend((row > 0).then_some(b','));
        write_object(out, outputs, &mut writers, 1)?;
    }
    out.push(b']');
    Ok(())
}

/// Writes the next part of each output that lies under `skipped` dimensions.
fn write_object(out: &mut Vec<u8>, outputs: &Arrays, writers: &mut [ElementWriter], skipped: usize) -> Result<()> {
    out.push(b'{');
    for (index, ((name, array), writer)) in outputs.iter().zip(writers).enumerate() {
        out.extend((index > 0).then_some(b','));
        write_text(out, name);
        out.push(b':');
        writer.write(out, array.shape.get(skipped..).unwrap_or_default()).map_err(status::unwritable)?;
    }
    out.push(b'}');
    Ok(())
}
