//! Compiles `.proto` text to descriptors, for `tensorwire generate`.

use miette::Diagnostic;
use protox::Compiler;
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

/// What a file's name stands for.
pub enum SchemaInput {
    Text(String),
    /// A serialized `FileDescriptorProto`.
    Compiled(Vec<u8>),
}

/// The first thing that is wrong with a schema.
#[derive(Debug)]
pub struct CompileFailure {
    pub file: Option<String>,
    /// The line and the byte within it, both from 1.
    pub place: Option<(usize, usize)>,
    pub message: String,
}

impl From<protox::Error> for CompileFailure {
    fn from(error: protox::Error) -> Self {
        let message = error.help().map_or_else(|| error.to_string(), |help| format!("{error} ({help})"));
        Self { file: error.file().map(Into::into), place: place(&error), message }
    }
}

/// From the `file:line:column: message` form, because the error's labels are misplaced on a line that is not ASCII.
fn place(error: &protox::Error) -> Option<(usize, usize)> {
    let concise = format!("{error:?}");
    let mut numbers = concise.strip_prefix(error.file()?)?.split(':').skip(1).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

struct Lookup<F>(F);

impl<F: Fn(&str) -> Option<SchemaInput>> FileResolver for Lookup<F> {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match self.0(name).ok_or_else(|| protox::Error::file_not_found(name))? {
            SchemaInput::Text(text) => File::from_source(name, &text),
            SchemaInput::Compiled(bytes) => File::decode_file_descriptor_proto(&*bytes).map_err(protox::Error::new),
        }
    }
}

/// Returns a serialized `FileDescriptorSet` of the named files, each after its imports, with custom
/// options and comments. The well-known types need not be known to `find`.
pub fn compile(
    names: &[String],
    find: impl Fn(&str) -> Option<SchemaInput> + 'static,
) -> Result<Vec<u8>, CompileFailure> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(Lookup(find));
    let mut compiler = Compiler::with_file_resolver(resolver);
    compiler.include_imports(true).include_source_info(true).open_files(names)?;
    Ok(compiler.encode_file_descriptor_set())
}
