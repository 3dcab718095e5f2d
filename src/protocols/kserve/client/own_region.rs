//! A region of shared memory that the client has made for itself.

use std::fs::{self, File};
use std::process;
use std::sync::Arc;

use memmap2::{MmapMut, MmapOptions};

use crate::transport::shared_memory::{Region, Regions, Span, copy_in_pieces};
use crate::transport::{Result, Status};

pub struct OwnRegion {
    pub region: Arc<Region>,
    /// The start of the region, as far as it has been written.
    mapped: Option<MmapMut>,
}

impl OwnRegion {
    /// Others can open the region until the second result is dropped.
    pub fn create(size: u64) -> Result<(Self, NamedFile)> {
        let name = format!("tensorwire-{}-{:016x}", process::id(), fastrand::u64(..));
        let (file, regions) = (NamedFile::create(&name, size)?, Regions::default());
        regions.register(name.clone(), format!("/{name}"), 0, size)?;
        Ok((Self { region: regions.find(&name)?, mapped: None }, file))
    }

    /// A call's writes start at zero, and skip no whole page.
    ///
    /// A copy into a mapping is several times faster than a write to the file. But where /dev/shm is full, a write
    /// fails and the copy would raise SIGBUS. So only pages that a write has filled are mapped.
    #[allow(unsafe_code)]
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let span = Span::new(self.region.clone(), offset, bytes.len() as u64)?;
        let range = offset as usize..offset as usize + bytes.len();
        if let Some(place) = self.mapped.as_mut().and_then(|mapped| mapped.get_mut(range.clone())) {
            let copied = copy_in_pieces(place, |piece, at| {
                piece.copy_from_slice(&bytes[at..][..piece.len()]);
                Ok(())
            });
            copied.map_err(|error| Status::internal(format!("cannot copy into shared memory: {error}")))?;
        } else if !bytes.is_empty() {
            span.write(bytes)?;
            // SAFETY: only this client and its server have the file. Neither shrinks it, and the server only reads
            // these bytes, during a call. A region whose call was cut short is never written again.
            self.mapped = unsafe { MmapOptions::new().len(range.end).map_mut(&self.region.file) }.ok();
        }
        Ok(())
    }
}

/// Removes its file when it is dropped.
pub struct NamedFile(String);

impl NamedFile {
    fn create(name: &str, size: u64) -> Result<Self> {
        let (path, mut options) = (format!("/dev/shm/{name}"), File::options());
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let failure = |error| Status::failed_precondition(format!("cannot make shared memory in /dev/shm: {error}"));
        let (file, named) = (options.write(true).create_new(true).open(&path).map_err(failure)?, Self(path));
        file.set_len(size).map_err(failure).map(|()| named)
    }
}

impl Drop for NamedFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
