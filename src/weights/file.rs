//! Files as memory.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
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
    pub fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::Io(path.to_owned(), error)
    }
}

/// Opens a regular file that is not a Git LFS pointer.
pub fn open_file(path: &Path) -> Result<File, FileError> {
    const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
    // Checked first, because opening a pipe waits for a writer.
    if !fs::metadata(path).map_err(FileError::io(path))?.is_file() {
        return Err(invalid!("not a regular file").in_file(path).into());
    }
    let (mut file, mut start) = (File::open(path).map_err(FileError::io(path))?, Vec::new());
    (&file)
        .take(LFS_POINTER.len() as u64)
        .read_to_end(&mut start)
        .and_then(|_| file.rewind())
        .map_err(FileError::io(path))?;
    if start == LFS_POINTER {
        let cause = invalid!("this is a Git LFS pointer, not the file's contents; fetch them with `git lfs pull`");
        return Err(cause.in_file(path).into());
    }
    Ok(file)
}

#[derive(Debug)]
pub struct MappedFile {
    path: PathBuf,
    map: Mmap,
}

impl MappedFile {
    #[allow(unsafe_code)]
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let file = open_file(path)?;
        // SAFETY: the map is read-only, and its readers check every access, as they do for any
        // shared buffer. That nobody truncates the file meanwhile is a documented condition of use.
        let map = unsafe { Mmap::map(&file) }.map_err(FileError::io(path))?;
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
