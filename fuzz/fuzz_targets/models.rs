//! ONNX and Core ML model files. The input doubles as each external file that it names.

#![no_main]

use std::collections::HashSet;

use libfuzzer_sys::fuzz_target;
use tensorwire::codec::Located;
use tensorwire::weights::{coreml, onnx, read_external};
use tensorwire_fuzz::Array;

fuzz_target!(|bytes: &[u8]| {
    for weights in [onnx::read(bytes), coreml::read(bytes)].into_iter().flatten() {
        let mut names = HashSet::new();
        for weight in weights {
            assert!(names.insert(weight.name));
            for tensor in [weight.tensor].into_iter().chain(weight.sparse.map(|sparse| sparse.indices)) {
                let stored = match tensor {
                    Located::Inline(stored) => Ok(stored),
                    Located::External(external) => read_external(*external, bytes),
                };
                stored.iter().for_each(|stored| drop(Array::read(stored)));
            }
        }
    }
});
