//! Finds the fields of a tensor, by making tensors whose values are known and searching them.

use super::arena::Arena;
use super::functions::{Buffer, Functions, Tensor};

const EXTENTS: [usize; 4] = [3, 5, 7, 11];
const STRIDES: [usize; 4] = [4, 12, 60, 420];
/// `ggml_tensor_overhead` also counts the header before each tensor, which is no larger than this.
const HEADER_WORDS: usize = 4;

/// Positions in a tensor, in words.
pub(super) struct Fields {
    buffer: usize,
    data: usize,
    extents: usize,
    strides: usize,
    sources: usize,
    pub source_count: usize,
    /// The word and the bit that mark a tensor which training changes.
    trainable: (usize, usize),
}

/// The only place where `values` stand in a row.
fn find(words: &[usize], values: &[usize]) -> Option<usize> {
    let mut places = (0..).zip(words.windows(values.len())).filter(|(_, here)| *here == values);
    places.next().filter(|_| places.next().is_none()).map(|(place, _)| place)
}

impl Fields {
    /// An error names the field that is missing.
    pub fn probe(ggml: &Functions) -> Result<Self, &'static str> {
        let mut arena = Arena::new(ggml).ok_or("a way to make tensors")?;
        let [a, b] = [(); 2].map(|()| arena.floats(EXTENTS.map(|extent| extent as i64)));
        let buffer = arena.allocate().ok_or("a way to allocate tensors")?;
        // SAFETY: the tensors are the arena's, and so is all the memory that is searched.
        unsafe {
            let length =
                ((ggml.tensor_overhead)() / size_of::<usize>()).saturating_sub(HEADER_WORDS);
            let read = |tensor: Tensor| std::slice::from_raw_parts(tensor.words(), length).to_vec();
            let (plain, sum) = (read(a), read((ggml.add)(arena.context, a, b)));
            let view = read((ggml.view_tensor)(arena.context, a));
            (ggml.set_param)(a);
            let changes =
                (0..).zip(plain.iter().zip(read(a)).map(|(before, after)| before ^ after));
            let changes: Vec<_> = changes.filter(|&(_, bits)| bits != 0).collect();

            let sources = find(&sum, &[a.address(), b.address()]).ok_or("a tensor's sources")?;
            // The list of sources ends where the tensor that is viewed is named.
            let end = find(&view, &[a.address()]).filter(|&end| end > sources + 2);
            let end = end.filter(|&end| sum[sources + 2..end].iter().all(|&word| word == 0));
            Ok(Self {
                buffer: find(&plain, &[buffer.address()]).ok_or("a tensor's buffer")?,
                data: find(&plain, &[(ggml.get_data)(a) as usize]).ok_or("a tensor's data")?,
                extents: find(&plain, &EXTENTS).ok_or("a tensor's shape")?,
                strides: find(&plain, &STRIDES).ok_or("a tensor's strides")?,
                sources,
                source_count: end.ok_or("the number of a tensor's sources")? - sources,
                trainable: *changes
                    .first()
                    .filter(|_| changes.len() == 1)
                    .ok_or("a tensor's flags")?,
            })
        }
    }

    pub fn buffer(&self, tensor: Tensor) -> *mut Option<Buffer> {
        tensor.words().wrapping_add(self.buffer).cast()
    }

    pub fn data(&self, tensor: Tensor) -> *mut usize {
        tensor.words().wrapping_add(self.data)
    }

    pub fn extents(&self, tensor: Tensor) -> *mut [usize; 4] {
        tensor.words().wrapping_add(self.extents).cast()
    }

    pub fn strides(&self, tensor: Tensor) -> *mut [usize; 4] {
        tensor.words().wrapping_add(self.strides).cast()
    }

    pub fn sources(&self, tensor: Tensor) -> *mut Option<Tensor> {
        tensor.words().wrapping_add(self.sources).cast()
    }

    /// # Safety
    /// The tensor must be alive.
    pub unsafe fn is_trainable(&self, tensor: Tensor) -> bool {
        let (word, bit) = self.trainable;
        // SAFETY: the caller's contract.
        unsafe { *tensor.words().add(word) & bit != 0 }
    }
}
