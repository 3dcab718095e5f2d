//! Opens the files that a model names, and none outside its folder.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;

use super::file::{FileError, MappedFile};
use crate::codec::{External, FileRegion};
use crate::tensor::invalid;

#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    /// The file through which the folder was found, which may be a link.
    model: Option<PathBuf>,
    opened: HashMap<PathBuf, Arc<MappedFile>>,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), model: None, opened: HashMap::default() }
    }

    pub fn around(model: &Path) -> Self {
        Self { model: Some(model.to_owned()), ..Self::new(model.parent().unwrap_or(model)) }
    }

    /// Maps each file once.
    pub fn open(&mut self, tensor: &External) -> Result<Arc<MappedFile>, FileError> {
        let mut relative = &*tensor.file;
        // For a lone value, coremltools is given the folder of the blob files rather than the model's.
        if matches!(tensor.region, FileRegion::Blob { .. }) && self.model.is_none() && !self.join(relative)?.exists() {
            let name = relative.rsplit('/').next().filter(|name| self.path.join(name).exists());
            relative = name.unwrap_or(relative);
        }
        let path = self.join(relative)?;
        if let Some(file) = self.opened.get(&path) {
            return Ok(file.clone());
        }
        let file = Arc::new(MappedFile::open(&self.find(relative)?)?);
        self.opened.insert(path, file.clone());
        Ok(file)
    }

    /// The path of a file that exists and that belongs to the folder. Its links are not resolved.
    pub fn find(&self, relative: &str) -> Result<PathBuf, FileError> {
        let path = self.join(relative)?;
        let target = resolve(&path)?;
        if self.owns(&target)? {
            return Ok(path);
        }
        Err(invalid!("the path {relative:?} is a link to {target:?}, outside the model's folder").into())
    }

    fn join(&self, relative: &str) -> Result<PathBuf, FileError> {
        let mut inside = PathBuf::new();
        for component in Path::new(relative).components() {
            match component {
                Component::Normal(name) => inside.push(name),
                Component::CurDir => {}
                Component::ParentDir if inside.pop() => {}
                _ => return Err(invalid!("the path {relative:?} leads outside the model's folder").into()),
            }
        }
        if inside.as_os_str().is_empty() || relative.contains('\0') {
            return Err(invalid!("the path {relative:?} does not name a file").into());
        }
        Ok(self.path.join(inside))
    }

    fn owns(&self, target: &Path) -> Result<bool, FileError> {
        let folder = resolve(&self.path.join("."))?;
        if target.starts_with(&folder) || hugging_face_stores(&folder).any(|store| target.starts_with(store)) {
            return Ok(true);
        }
        // A model that is a link has a second folder: the one in which it really lies.
        Ok(self.model.as_deref().map(resolve).transpose()?.is_some_and(|model| model.parent() == target.parent()))
    }
}

fn resolve(path: &Path) -> Result<PathBuf, FileError> {
    path.canonicalize().map_err(FileError::io(path))
}

/// In `<cache>/<kind>--<name>/snapshots/`, each file is a link into the `blobs` of its repository or of the cache.
fn hugging_face_stores(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let snapshots = folder.ancestors().skip(1).filter(|path| path.ends_with("snapshots"));
    let is_repository = |path: &&Path| path.file_name().is_some_and(|name| name.to_string_lossy().contains("--"));
    let repositories = snapshots.filter_map(Path::parent).filter(is_repository);
    repositories.flat_map(|repository| repository.ancestors().take(2)).map(|owner| owner.join("blobs"))
}
