//! Files as memory.

use std::fs::{self, File};
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::tensor::{Error, invalid};

#[derive(Debug)]
pub enum FileError {
    Io(PathBuf, io::Error),
    Data(Error),
}

impl From<Error> for FileError {
    fn from(error: Error) -> Self {
        Self::Data(error)
    }
}

impl FileError {
    pub(super) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::Io(path.to_owned(), error)
    }
}

#[derive(Debug)]
pub struct MappedFile {
    path: PathBuf,
    map: Mmap,
}

impl MappedFile {
    #[allow(unsafe_code)]
    pub fn open(path: &Path) -> Result<Self, FileError> {
        // Checked first, because opening a pipe waits for a writer.
        if !fs::metadata(path).map_err(FileError::io(path))?.is_file() {
            return Err(invalid!("not a regular file").in_file(path).into());
        }
        // SAFETY: the map is read-only, and its readers check every access, as they do for any
        // shared buffer. That nobody truncates the file meanwhile is a documented condition of use.
        let map = File::open(path).and_then(|file| unsafe { Mmap::map(&file) }).map_err(FileError::io(path))?;
        if map.starts_with(b"version https://git-lfs.github.com/spec/") {
            let cause = invalid!("this is a Git LFS pointer, not the file's contents; fetch them with `git lfs pull`");
            return Err(cause.in_file(path).into());
        }
        Ok(Self { path: path.to_owned(), map })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}
