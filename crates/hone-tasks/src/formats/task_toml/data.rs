//! Arguments whose values come from a file.

use hone_core::task::{Blob, Tensor};
use hone_core::{Dtype, Error, Result, text};
use safetensors::SafeTensors;

use crate::folder::SourceFolder;

/// The values are part of the task, and so are hashed, stored and sent with it.
const MAX_BYTES: usize = 256 << 20;
const TEXT_EXTENSIONS: [&str; 3] = [".csv", ".txt", ".json"];
/// The first bytes of a `.npy` file, and of a zip archive such as `.npz` or `.pt`.
const CONTAINER_MAGIC: [&[u8]; 2] = [b"\x93NUMPY", b"PK\x03\x04"];

pub struct TensorFile {
    pub blob: Blob,
    /// The dtype and the shape, which a raw file does not give.
    layout: Option<(Dtype, Vec<usize>)>,
}

impl TensorFile {
    /// Reads the tensor `key` of a `.safetensors` file. Without a key, it reads the only tensor, or
    /// the one named like `argument`. Any other file holds raw little-endian elements.
    pub fn read(
        folder: &SourceFolder,
        file: &str,
        key: Option<&str>,
        argument: &str,
    ) -> Result<Self> {
        let bytes = folder.bytes(file, MAX_BYTES)?;
        let refuse = |what: &str| Error::input(format!("`{file}` is {what}"));
        if bytes.starts_with(b"version https://git-lfs") {
            return Err(refuse("a Git LFS pointer").hint("run `git lfs pull`"));
        }
        let name = file.to_lowercase();
        if name.ends_with(".safetensors") {
            let tensors = SafeTensors::deserialize(&bytes)
                .map_err(|error| refuse(&format!("damaged: {error}")).hint("save it again"))?;
            return Self::from_safetensors(&tensors, key, argument);
        }
        let is_text = TEXT_EXTENSIONS
            .iter()
            .any(|extension| name.ends_with(extension));
        let is_container = CONTAINER_MAGIC.iter().any(|magic| bytes.starts_with(magic));
        if is_text || is_container {
            return Err(refuse("neither safetensors nor raw elements")
                .hint("save it with `safetensors`, or NumPy's `tofile`"));
        }
        Ok(Self {
            blob: Blob(bytes.into()),
            layout: None,
        })
    }

    fn from_safetensors(tensors: &SafeTensors, key: Option<&str>, argument: &str) -> Result<Self> {
        let mut names = tensors.names();
        names.sort_unstable();
        let name = match (key, &names[..]) {
            (Some(key), _) => key,
            (None, [only]) => only,
            (None, _) => argument,
        };
        let tensor = tensors
            .tensor(name)
            .map_err(|_| text::unknown("tensor", name, &names))?;
        let dtype = format!("{:?}", tensor.dtype()).parse()?;
        Ok(Self {
            blob: Blob(tensor.data().into()),
            layout: Some((dtype, tensor.shape().to_vec())),
        })
    }

    /// Checks that the file holds a tensor like the declared one.
    pub fn check(&self, dtype: Dtype, tensor: &Tensor) -> Result<()> {
        let mismatch = |held: String| {
            Error::input(format!("its file holds {held}")).hint("make the two agree")
        };
        let shape = &tensor.shape;
        if let Some((file_dtype, file_shape)) = &self.layout
            && (*file_dtype != dtype || file_shape != shape)
        {
            return Err(mismatch(format!(
                "{file_dtype}{file_shape:?}, not {dtype}{shape:?}"
            )));
        }
        let elements = tensor.elements();
        if self.blob.0.len() != elements * dtype.bytes() {
            let held = self.blob.0.len() as f64 / dtype.bytes() as f64;
            return Err(mismatch(format!(
                "{held} elements, and its shape {elements}"
            )));
        }
        Ok(())
    }
}
