//! What a GGUF file gives.

use sluice::{ErrorKind, Model, ModelFormat, Value, WeightType};

use crate::gguf_writer::{EVERY_KIND, array, data, string, write, write_with};
use crate::support::{Folder, bytes_of, every_value, open, refuses, resize};

fn items<'a>(value: Value<'a>) -> Vec<Value<'a>> {
    let Value::Array(array) = value else { panic!("{value:?} is no array") };
    assert_eq!(array.get(array.len()), None);
    array.iter().collect()
}

#[test]
fn every_tensor_has_its_shape_and_its_bytes() {
    let file = write(&[], &EVERY_KIND);
    let model = open(&file);
    assert_eq!((model.format(), model.tensors().len()), (ModelFormat::Gguf, EVERY_KIND.len()));
    for (index, written @ &(name, _, shape)) in EVERY_KIND.iter().enumerate() {
        let tensor = model.tensor(name).unwrap();
        assert_eq!(model.tensor_index(name), Ok(index));
        assert!(tensor.shape().iter().rev().eq(shape), "{tensor:?}");
        assert_eq!(bytes_of(tensor), data(written));
        assert!(file[tensor.offset() as usize..].starts_with(&data(written)));
    }
    let experts = model.tensor("blk.0.up_exps.weight").unwrap();
    assert_eq!((experts.shape(), experts.type_name()), (&[16, 6, 256][..], "Q4_K"));
    assert!(model.tensor("up").unwrap_err().to_string().ends_with("m has no tensor up"));
}

#[test]
fn each_of_the_matmuls_types_is_found_with_its_size() {
    let mut found = Vec::new();
    for number in 0..64 {
        let mut file = write(&[], &[("w", number, &[256])]);
        file.resize(4096, 0);
        let model = open(&file);
        if let Some(kind) = model.tensors()[0].weight_type() {
            assert_eq!(Ok(model.tensors()[0].size()), kind.row_size(256), "{kind}");
            found.push(kind);
        }
    }
    found.sort_by_key(|&kind| kind as u32);
    assert_eq!(found, WeightType::all().collect::<Vec<_>>());
}

#[test]
fn a_type_that_the_matmul_lacks_is_listed_and_an_unknown_one_reaches_to_the_next() {
    let model = open(&write(&[], &[("a", 99, &[21]), ("b", 19, &[256, 2]), ("c", 98, &[5])]));
    let found: Vec<_> =
        model.tensors().iter().map(|it| (it.type_name(), it.weight_type(), it.size())).collect();
    assert_eq!(found, [("number 99", None, 64), ("IQ1_S", None, 100), ("number 98", None, 10)]);
}

#[test]
fn every_type_of_value_keeps_its_sign_and_precision() {
    use Value::{Bool, Float, Integer, Text};
    let model = open(&write_with(&every_value(), &[]));
    let expected = [
        ("bool", Bool(true)),
        ("f32", Float(0.1f32.into())),
        ("f64", Float(0.1)),
        ("i16", Integer(-32768)),
        ("i32", Integer(-7)),
        ("i64", Integer(i64::MIN.into())),
        ("i8", Integer(-1)),
        ("text", Text("größe".as_bytes())),
        ("u16", Integer(65535)),
        ("u32", Integer(u32::MAX.into())),
        ("u64", Integer(u64::MAX.into())),
        ("u8", Integer(255)),
    ];
    assert_eq!(model.metadata().take(12).collect::<Vec<_>>(), expected);
    let nested = items(model.value("x.nested").unwrap()).into_iter().map(items);
    assert_eq!(nested.collect::<Vec<_>>(), [vec![Integer(-2)], vec![]]);
    assert_eq!(items(model.value("x.tokens").unwrap()), [Text(b""), Text(b"\0\xff"), Text(b"a")]);
    assert_eq!(model.value("i8").unwrap().as_u64(), None);
    assert!(model.value("x").unwrap_err().to_string().ends_with("has no key x"));
}

#[test]
fn a_large_vocabulary_is_whole() {
    let tokens: Vec<_> = (0..300_000).map(|id| id.to_string()).collect();
    let encoded = array(8, &tokens.iter().map(string).collect::<Vec<_>>());
    let model = open(&write_with(&[("tokens", 9, encoded)], &EVERY_KIND));
    let found = items(model.value("tokens").unwrap());
    assert!(found.iter().map(|token| token.as_str().unwrap()).eq(&tokens));
    assert_eq!(bytes_of(&model.tensors()[10]), data(&EVERY_KIND[10]));
}

#[test]
fn the_parts_of_a_split_model_may_be_links_in_upper_case() {
    let (blobs, snapshot) = (Folder::new(), Folder::new());
    let paths = [(0, &EVERY_KIND[..5]), (1, &EVERY_KIND[5..])].map(|(number, tensors)| {
        let file = write(&[("split.no", number), ("split.count", 2)], tensors);
        let link = snapshot.path().join(format!("M-0000{}-OF-00002.GGUF", number + 1));
        std::os::unix::fs::symlink(blobs.add(format!("blob{number}"), file), &link).unwrap();
        link
    });
    for path in [&paths[1], snapshot.path()] {
        let model = Model::open(path).unwrap();
        assert_eq!((model.paths(), model.tensors()[5].path()), (&paths[..], &*paths[1]));
        assert_eq!(bytes_of(&model.tensors()[5]), data(&EVERY_KIND[5]));
        assert_eq!(model.value("split.no"), Ok(Value::Integer(0)));
    }
    blobs.add("blob0", "version https://git-lfs.github.com/spec/v1\n");
    refuses(snapshot.path(), ErrorKind::Io, "00001-OF-00002.GGUF: it is a Git LFS pointer");
}

#[test]
fn a_tensor_outlives_its_model_and_a_file_cut_short_is_an_error() {
    let folder = Folder::new();
    let path = folder.add("m.gguf", write(&[], &EVERY_KIND));
    let tensor = Model::open(&path).unwrap().tensors()[1].clone();
    let mut bytes = [0; 4];
    tensor.read(3, &mut bytes).unwrap();
    assert_eq!(bytes, data(&EVERY_KIND[1])[3..7]);
    for offset in [tensor.size() - 3, u64::MAX] {
        assert_eq!(tensor.read(offset, &mut bytes).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    resize(&path, 0);
    let message = tensor.read(0, &mut bytes).unwrap_err().to_string();
    assert!(
        message.starts_with("output.weight: ") && message.contains("m.gguf has been cut short")
    );
}

#[test]
fn a_header_that_contradicts_itself_is_refused() {
    let folder = Folder::new();
    for (file, cause) in [
        (write(&[("k", 1), ("k", 2)], &[]), "the key k twice"),
        (write(&[("general.alignment", 0)], &[]), "alignment"),
        (write_with(&[("general.alignment", 1, vec![0x80])], &[]), "alignment"),
        (write_with(&[("k", 13, vec![0])], &[]), "k: its header is malformed"),
        (write(&[], &[("a\0b", 0, &[1])]), "has a NUL"),
        (write(&[], &[("w", 0, &[1; 5])]), "w has 5 dimensions"),
    ] {
        refuses(&folder.add("m.gguf", file), ErrorKind::Io, cause);
    }
}
