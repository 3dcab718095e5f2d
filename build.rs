//! Compiles `protos/` without protoc. Each format yields its descriptor set, its prost types and
//! its field numbers, all included by `src/schema.rs`.

use std::error::Error;
use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use heck::{ToShoutySnakeCase, ToSnakeCase};
use prost::Message;
use prost_types::DescriptorProto;

/// The formats, and gRPC's own services.
const SCHEMAS: [&str; 6] = ["coreml", "grpc", "kserve", "mmdeploy", "onnx", "tfserving"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=protos");
    println!("cargo::rustc-check-cfg=cfg(Py_GIL_DISABLED)");
    #[cfg(feature = "python")]
    pyo3_build_config::use_pyo3_cfgs();
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for format in SCHEMAS {
        let (root, out) = (Path::new("protos").join(format), out.join(format));
        fs::create_dir_all(&out)?;
        let mut compiler = protox::Compiler::new([&root])?;
        compiler.include_imports(true).open_files(proto_files(&root)?)?;
        let descriptors = compiler.file_descriptor_set();
        fs::write(out.join("descriptors.binpb"), descriptors.encode_to_vec())?;

        let mut numbers = String::new();
        for message in descriptors.file.iter().flat_map(|file| &file.message_type) {
            write_field_numbers(message, &mut numbers)?;
        }
        fs::write(out.join("fields.rs"), numbers)?;

        prost_build::Config::new()
            .out_dir(&out)
            .include_file("types.rs")
            .bytes(["."])
            .btree_map(["."])
            .compile_fds(descriptors)?;
    }
    // Other servers' config files are only parsed, so they need no types.
    let root = Path::new("protos/config");
    let mut compiler = protox::Compiler::new([root, Path::new("protos/kserve")])?;
    compiler.include_imports(true).open_files(proto_files(root)?)?.open_file("model_config.proto")?;
    fs::write(out.join("config.binpb"), compiler.encode_file_descriptor_set())?;
    Ok(())
}

/// Sorted, so that the descriptor sets are the same on every file system.
fn proto_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(proto_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "proto") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn write_field_numbers(message: &DescriptorProto, out: &mut String) -> std::fmt::Result {
    writeln!(out, "pub mod r#{} {{", message.name().to_snake_case())?;
    for field in &message.field {
        let name = field.name().to_shouty_snake_case();
        writeln!(out, "pub const {name}: u32 = {};", field.number())?;
    }
    for nested in &message.nested_type {
        write_field_numbers(nested, out)?;
    }
    writeln!(out, "}}")
}
