//! The tf.Example codec: it agrees with prost on what both accept, and that survives being written and read again.

#![no_main]

use libfuzzer_sys::fuzz_target;
use prost::Message;
use tensorwire::codec::examples::{Column, ExampleWriter, read_examples};
use tensorwire::schema::tfserving::tensorflow::Example;

/// The features that hold a list in some row, by name.
fn read<'a>(rows: &[&'a [u8]]) -> Option<Vec<Column<'a>>> {
    let mut columns = read_examples(rows, None, 1 << 20).ok()?;
    columns.retain(|column| column.feature_type.is_some());
    columns.sort_by(|first, second| first.name.cmp(&second.name));
    Some(columns)
}

fuzz_target!(|bytes: &[u8]| {
    let rows: Vec<&[u8]> = bytes.split(|&byte| byte == b'|').collect();
    let Some(columns) = read(&rows) else { return };
    let check =
        |rows: Vec<Vec<u8>>| assert_eq!(read(&rows.iter().map(Vec::as_slice).collect::<Vec<_>>()).unwrap(), columns);

    let mut writer = ExampleWriter::new(&columns).unwrap();
    check(rows.iter().map(|_| writer.next_row().unwrap().to_vec()).collect());
    if let Ok(normalized) = rows.iter().map(|&row| Example::decode(row).map(|row| row.encode_to_vec())).collect() {
        check(normalized);
    }
});
