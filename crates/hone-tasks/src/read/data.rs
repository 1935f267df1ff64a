//! Arguments whose values come from a file.

use hone_core::task::{Blob, Tensor};
use hone_core::{Dtype, Error, Result, text};
use safetensors::SafeTensors;

use super::folder::Folder;

/// They are part of the task, and so are hashed, stored and sent with it.
const MAX_BYTES: usize = 256 << 20;

pub struct Data {
    pub blob: Blob,
    /// Dtype and shape. A raw file does not say.
    stored: Option<(Dtype, Vec<usize>)>,
}

impl Data {
    /// A `.safetensors` file's tensor called `key`; with no key, its only one, or the one called
    /// `argument`. Any other file is raw little-endian elements.
    pub fn read(folder: &Folder, file: &str, key: Option<&str>, argument: &str) -> Result<Self> {
        let bytes = folder.bytes(file, MAX_BYTES)?;
        let refuse = |what: &str| Error::input(format!("`{file}` is {what}"));
        if bytes.starts_with(b"version https://git-lfs") {
            return Err(refuse("a Git LFS pointer").hint("run `git lfs pull`"));
        }
        if !file.to_lowercase().ends_with(".safetensors") {
            let ends_as_text = [".csv", ".txt", ".json"]
                .iter()
                .any(|extension| file.to_lowercase().ends_with(extension));
            if ends_as_text || bytes.starts_with(b"\x93NUMPY") || bytes.starts_with(b"PK\x03\x04") {
                return Err(refuse("neither safetensors nor raw elements")
                    .hint("save it with `safetensors`, or NumPy's `tofile`"));
            }
            return Ok(Self {
                blob: Blob(bytes.into()),
                stored: None,
            });
        }
        let tensors = SafeTensors::deserialize(&bytes)
            .map_err(|error| refuse(&format!("damaged: {error}")).hint("save it again"))?;
        let mut names = tensors.names();
        names.sort_unstable();
        let name = key.unwrap_or(if let [only] = names[..] {
            only
        } else {
            argument
        });
        let tensor = tensors
            .tensor(name)
            .map_err(|_| text::unknown("tensor", name, &names))?;
        Ok(Self {
            blob: Blob(tensor.data().into()),
            stored: Some((
                format!("{:?}", tensor.dtype()).parse()?,
                tensor.shape().to_vec(),
            )),
        })
    }

    pub fn check(&self, dtype: Dtype, tensor: &Tensor) -> Result<()> {
        let elements = tensor.elements();
        if let Some((stored, shape)) = self
            .stored
            .as_ref()
            .filter(|stored| (stored.0, &stored.1) != (dtype, &tensor.shape))
        {
            return Err(Error::input(format!(
                "its file holds {stored}{shape:?}, not {dtype}{:?}",
                tensor.shape
            ))
            .hint("make the two agree"));
        }
        if self.blob.0.len() != elements * dtype.bytes() {
            let held = self.blob.0.len() as f64 / dtype.bytes() as f64;
            return Err(Error::input(format!(
                "its file holds {held} elements, and its shape {elements}"
            ))
            .hint("make the two agree"));
        }
        Ok(())
    }
}
