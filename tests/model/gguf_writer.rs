//! Writes small GGUF files. The program's tests use this too.

/// A name, ggml's number for the type, and the shape with the columns first.
pub type Tensor = (&'static str, u32, &'static [u64]);

pub const EVERY_KIND: [Tensor; 11] = [
    ("token_embd.weight", 12, &[256, 4]),
    ("output.weight", 14, &[512, 37]),
    ("blk.0.norm.weight", 0, &[64]),
    ("blk.0.a.weight", 8, &[96, 33]),
    ("blk.0.b.weight", 2, &[32, 5]),
    ("blk.0.c.weight", 13, &[256, 9]),
    ("blk.0.e.weight", 1, &[7, 3]),
    ("blk.0.up_exps.weight", 12, &[256, 6, 16]),
    ("blk.0.up_exps.bias", 0, &[6, 16]),
    ("blk.1.down_exps.weight", 39, &[32, 7, 16]),
    ("blk.1.conv.weight", 1, &[2, 2, 2]),
];

pub fn string(text: impl AsRef<[u8]>) -> Vec<u8> {
    [&(text.as_ref().len() as u64).to_le_bytes(), text.as_ref()].concat()
}

/// An array of the type numbered `kind`, whose items are encoded already.
pub fn array(kind: u32, items: &[Vec<u8>]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &(items.len() as u64).to_le_bytes(), &items.concat()].concat()
}

/// Random bytes that are moderate as floats and as exponents, wherever they fall.
pub fn data(&(name, kind, shape): &Tensor) -> Vec<u8> {
    let (length, size) = match kind {
        0 => (1, 4),
        2 => (32, 18),
        8 => (32, 34),
        12 => (256, 144),
        13 => (256, 176),
        14 => (256, 210),
        19 => (256, 50),
        35 => (256, 66),
        39 => (32, 17),
        41 => (128, 18),
        42 => (64, 18),
        43 => (1, 1),
        _ => (1, 2),
    };
    let mut random = fastrand::Rng::with_seed(name.bytes().map(u64::from).sum());
    let byte = |at| match (kind, at % size) {
        (39, 0) => random.u8(120..130),
        (0 | 1, _) | (_, 1 | 3 | 209) => random.u8(..) & 0xaf | 0x20,
        _ => random.u8(..),
    };
    (0..shape.iter().product::<u64>() / length * size).map(byte).collect()
}

/// Each setting is a 32-bit number. A list of strings goes with them, as a vocabulary would.
pub fn write(settings: &[(&str, u32)], tensors: &[Tensor]) -> Vec<u8> {
    let mut metadata = vec![("tokens", 9, array(8, &["a", "bc"].map(string)))];
    metadata.extend(settings.iter().map(|&(key, value)| (key, 4, value.to_le_bytes().into())));
    write_with(&metadata, tensors)
}

/// Each key comes with the number of its type, and its encoded value.
pub fn write_with(metadata: &[(&str, u32, Vec<u8>)], tensors: &[Tensor]) -> Vec<u8> {
    let mut out = b"GGUF\x03\0\0\0".to_vec();
    out.extend([tensors.len(), metadata.len()].iter().flat_map(|&n| (n as u64).to_le_bytes()));
    for (key, kind, value) in metadata {
        out.extend([&string(key), &kind.to_le_bytes()[..], value].concat());
    }
    let mut body = Vec::new();
    for tensor @ &(name, kind, shape) in tensors {
        body.resize(body.len().next_multiple_of(32), 0);
        out.extend(string(name));
        out.extend((shape.len() as u32).to_le_bytes());
        out.extend(shape.iter().flat_map(|length| length.to_le_bytes()));
        out.extend(kind.to_le_bytes());
        out.extend((body.len() as u64).to_le_bytes());
        body.extend(data(tensor));
    }
    out.resize(out.len().next_multiple_of(32), 0);
    [out, body].concat()
}
