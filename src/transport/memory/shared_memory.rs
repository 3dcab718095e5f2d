//! The regions of POSIX shared memory that clients have registered.
//!
//! The server reads and writes them as files, and never maps them: a client can shrink its region, and touching
//! the lost pages of a mapping would kill the server. A copy is also the handler's to keep.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::thread;

use bytes::Bytes;
use parking_lot::RwLock;

use crate::transport::{Buffer, Result, Status, unblocking};

/// Where Linux keeps what `shm_open` makes.
const FOLDER: &str = "/dev/shm";
const MAX_NAME_BYTES: usize = 1024;

/// One core cannot use the bandwidth of the memory, so threads share a copy in pieces of at least this size.
const SMALLEST_PIECE: usize = 4 << 20;
static MOST_PIECES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(4));

pub struct Region {
    pub name: String,
    /// What the client gave to `shm_open`.
    pub key: String,
    pub offset: u64,
    pub size: u64,
    pub file: File,
}

#[derive(Default)]
pub struct Regions(RwLock<BTreeMap<String, Arc<Region>>>);

impl Regions {
    pub fn register(&self, name: String, key: String, offset: u64, size: u64) -> Result<()> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(Status::invalid_argument(format!("a region needs a name of 1 to {MAX_NAME_BYTES} bytes")));
        }
        let (file, file_size) = open(&key)?;
        if offset.checked_add(size).is_none_or(|end| end > file_size) {
            let cause = format!("{size} bytes at offset {offset} do not fit in {key:?}, which has {file_size}");
            return Err(Status::invalid_argument(cause));
        }
        let (mut regions, limit) = (self.0.write(), os::max_open_files() / 2);
        if regions.len() >= limit {
            let cause = format!("{limit} regions are registered, which is half of the limit on open files");
            return Err(Status::resource_exhausted(cause));
        }
        let Entry::Vacant(place) = regions.entry(name.clone()) else {
            return Err(Status::already_exists(format!("shared memory region {name:?} is registered already")));
        };
        place.insert(Arc::new(Region { name, key, offset, size, file }));
        Ok(())
    }

    /// Calls that are under way keep their regions.
    pub fn unregister(&self, name: &str) {
        self.0.write().remove(name);
    }

    pub fn clear(&self) {
        self.0.write().clear();
    }

    pub fn all(&self) -> Vec<Arc<Region>> {
        self.0.read().values().cloned().collect()
    }

    pub fn find(&self, name: &str) -> Result<Arc<Region>> {
        let unknown = || Status::not_found(format!("no shared memory region {name:?} is registered"));
        self.0.read().get(name).cloned().ok_or_else(unknown)
    }
}

/// The file and its size.
fn open(key: &str) -> Result<(File, u64)> {
    let refusal = |cause: &str| Status::invalid_argument(format!("cannot open shared memory {key:?}: {cause}"));
    let name = key.strip_prefix('/').unwrap_or(key);
    if name.contains('/') || matches!(name, "" | "." | "..") {
        return Err(refusal("a key is one name, with no slash but at its start"));
    }
    let opened = os::open(&Path::new(FOLDER).join(name)).and_then(|file| Ok((file.metadata()?, file)));
    match opened.map_err(|error| refusal(&error.to_string()))? {
        (metadata, file) if metadata.is_file() => Ok((file, metadata.len())),
        _ => Err(refusal("it is not a regular file")),
    }
}

/// Fills `target` on several threads if it is large. `fill` gets each piece, and its offset.
pub fn copy_in_pieces<T: Send>(
    target: &mut [T],
    fill: impl Fn(&mut [T], usize) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let len = target.len();
    let size = len.div_ceil((len / SMALLEST_PIECE).clamp(1, *MOST_PIECES)).max(1);
    let (mut pieces, fill) = (target.chunks_mut(size).zip((0..).step_by(size)), &fill);
    unblocking(len, || {
        thread::scope(|scope| {
            let own = pieces.next();
            let helpers = pieces.map(|(piece, at)| thread::Builder::new().spawn_scoped(scope, move || fill(piece, at)));
            let helpers = helpers.collect::<io::Result<Vec<_>>>()?;
            own.map_or(Ok(()), |(piece, at)| fill(piece, at))?;
            helpers.into_iter().try_for_each(|helper| helper.join().expect("a copy does not panic"))
        })
    })
}

/// Bytes that lie within a region.
pub struct Span {
    region: Arc<Region>,
    /// From the start of the region.
    offset: u64,
    pub len: usize,
}

impl Span {
    pub fn new(region: Arc<Region>, offset: u64, len: u64) -> Result<Self> {
        let fits = offset.checked_add(len).is_some_and(|end| end <= region.size);
        let Some(len) = usize::try_from(len).ok().filter(|_| fits) else {
            let Region { name, size, .. } = &*region;
            let cause = format!("{len} bytes at offset {offset} do not fit in region {name:?}, which has {size}");
            return Err(Status::invalid_argument(cause));
        };
        Ok(Self { region, offset, len })
    }

    fn position(&self) -> u64 {
        self.region.offset + self.offset
    }

    /// An aligned copy.
    #[allow(unsafe_code)]
    pub fn read(&self) -> Result<Bytes> {
        let mut buffer = Buffer::new(self.len)?;
        let outcome = copy_in_pieces(&mut buffer.memory.spare_capacity_mut()[..self.len], |piece, at| {
            os::read_exact_at(&self.region.file, piece, self.position() + at as u64)
        });
        outcome.map_err(|error| self.failure(error))?;
        // SAFETY: the pieces cover the first `len` bytes of the spare capacity, and each was read in full.
        unsafe { buffer.memory.set_len(buffer.memory.len() + self.len) };
        Ok(buffer.freeze())
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let Region { name, file, .. } = &*self.region;
        if bytes.len() > self.len {
            let cause = format!("it takes {} bytes, but was given {} of region {name:?}", bytes.len(), self.len);
            return Err(Status::invalid_argument(cause));
        }
        let written = file.metadata().and_then(|metadata| {
            if metadata.len() < self.position() + bytes.len() as u64 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            unblocking(bytes.len(), || os::write_all_at(file, bytes, self.position()))
        });
        written.map_err(|error| self.failure(error))
    }

    fn failure(&self, error: io::Error) -> Status {
        let name = &self.region.name;
        match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                Status::invalid_argument(format!("shared memory region {name:?} has shrunk since it was registered"))
            }
            _ => Status::internal(format!("shared memory region {name:?}: {error}")),
        }
    }
}

#[cfg(unix)]
mod os {
    use std::fs::File;
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{FileExt, OpenOptionsExt};
    use std::path::Path;

    /// A link could lead out of the folder, and opening a pipe could wait for ever.
    pub fn open(path: &Path) -> io::Result<File> {
        File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
    }

    #[allow(unsafe_code)]
    pub fn max_open_files() -> usize {
        // SAFETY: `sysconf` takes no pointer.
        usize::try_from(unsafe { libc::sysconf(libc::_SC_OPEN_MAX) }).unwrap_or(usize::MAX)
    }

    /// The standard library's needs memory that is initialized, which would cost a pass over it.
    #[allow(unsafe_code)]
    pub fn read_exact_at(file: &File, mut rest: &mut [MaybeUninit<u8>], mut position: u64) -> io::Result<()> {
        while !rest.is_empty() {
            let at = position.try_into().map_err(io::Error::other)?;
            // SAFETY: the kernel writes at most `rest.len()` bytes, to memory that is borrowed mutably.
            let count = unsafe { libc::pread(file.as_raw_fd(), rest.as_mut_ptr().cast(), rest.len(), at) };
            match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => (rest, position) = (&mut rest[count..], position + count as u64),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn write_all_at(file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
        file.write_all_at(bytes, position)
    }
}

/// No region can be opened here.
#[cfg(not(unix))]
mod os {
    use std::fs::File;
    use std::io::{ErrorKind::Unsupported, Result};

    pub fn open(_: &std::path::Path) -> Result<File> {
        Err(Unsupported.into())
    }

    pub fn max_open_files() -> usize {
        0
    }

    pub fn read_exact_at(_: &File, _: &mut [std::mem::MaybeUninit<u8>], _: u64) -> Result<()> {
        Err(Unsupported.into())
    }

    pub fn write_all_at(_: &File, _: &[u8], _: u64) -> Result<()> {
        Err(Unsupported.into())
    }
}
