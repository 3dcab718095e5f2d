//! The services of a server and their schemas, for health checks and reflection.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::RwLock;
use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto};

#[derive(Default)]
pub struct Catalog {
    services: RwLock<BTreeSet<String>>,
    schemas: RwLock<Vec<Arc<Schema>>>,
}

impl Catalog {
    /// `files` are serialized descriptors, if there are any. Where schemas share a name, the one added last counts.
    pub fn add<'a>(&self, services: impl IntoIterator<Item = &'a str>, files: Vec<Bytes>) {
        self.services.write().extend(services.into_iter().map(String::from));
        self.schemas.write().insert(0, Arc::new(Schema { serialized: files, files: OnceLock::new() }));
    }

    pub fn add_bundled<'a>(&self, services: impl IntoIterator<Item = &'a str>, descriptor_set: &'static [u8]) {
        let set = SerializedFiles::decode(Bytes::from_static(descriptor_set));
        self.add(services, set.expect("the build wrote it").files);
    }

    pub(super) fn services(&self) -> BTreeSet<String> {
        self.services.read().clone()
    }

    pub(super) fn schemas(&self) -> Vec<Arc<Schema>> {
        self.schemas.read().clone()
    }
}

/// Some files, with all that they import.
pub(super) struct Schema {
    serialized: Vec<Bytes>,
    /// Read on first use, since most servers are never asked.
    files: OnceLock<Vec<File>>,
}

/// A `FileDescriptorSet` whose files stay bytes.
#[derive(Message)]
struct SerializedFiles {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    files: Vec<Bytes>,
}

impl Schema {
    pub fn files(&self) -> &[File] {
        self.files.get_or_init(|| self.serialized.iter().cloned().filter_map(File::read).collect())
    }
}

#[derive(Default)]
pub(super) struct File {
    pub name: String,
    pub serialized: Bytes,
    pub imports: Vec<String>,
    /// The full names of all that it declares.
    pub symbols: foldhash::HashSet<String>,
    /// The full name of each extended message, and the field's number.
    pub extensions: Vec<(String, i32)>,
}

impl File {
    fn read(serialized: Bytes) -> Option<Self> {
        let proto = FileDescriptorProto::decode(&*serialized).ok()?;
        let mut file =
            Self { name: proto.name().into(), serialized, imports: proto.dependency.clone(), ..Self::default() };
        file.declare_all(proto.package(), &proto.message_type, &proto.enum_type, &proto.extension);
        for service in &proto.service {
            let scope = file.declare(proto.package(), service.name());
            service.method.iter().for_each(|method| _ = file.declare(&scope, method.name()));
        }
        Some(file)
    }

    fn declare(&mut self, scope: &str, name: &str) -> String {
        let symbol = if scope.is_empty() { name.into() } else { format!("{scope}.{name}") };
        self.symbols.insert(symbol.clone());
        symbol
    }

    fn declare_all(
        &mut self,
        scope: &str,
        messages: &[DescriptorProto],
        enums: &[EnumDescriptorProto],
        extensions: &[FieldDescriptorProto],
    ) {
        for message in messages {
            let scope = self.declare(scope, message.name());
            let fields = message.field.iter().map(FieldDescriptorProto::name);
            let members = fields.chain(message.oneof_decl.iter().map(|oneof| oneof.name()));
            members.for_each(|name| _ = self.declare(&scope, name));
            self.declare_all(&scope, &message.nested_type, &message.enum_type, &message.extension);
        }
        for declared in enums {
            self.declare(scope, declared.name());
            declared.value.iter().for_each(|value| _ = self.declare(scope, value.name()));
        }
        for extension in extensions {
            self.declare(scope, extension.name());
            self.extensions.push((extension.extendee().trim_start_matches('.').into(), extension.number()));
        }
    }
}
