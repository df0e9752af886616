//! Imports point one way, as `docs/architecture.md` lays out, and no files import each other in a circle.
//!
//! Each path in the source is followed through `use` items to the file that defines what it names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

/// A module of the library may use those in its own row and below.
const LAYERS: [&[&str]; 12] = [
    &["ffi"],
    &["device", "embedding", "calibrate", "config", "model_weights"],
    &["model"],
    &["offload"],
    &["cache"],
    &["stream"],
    &["transfer"],
    &["ram"],
    &["order"],
    &["gpu"],
    &["file"],
    LEAVES,
];
const LEAVES: &[&str] = &["error", "locks", "log", "os", "panics", "settings", "trace"];
const CRATE_ROOTS: [&str; 6] = [
    "src/lib.rs",
    "cli/src/main.rs",
    "integrations/layer-base/src/lib.rs",
    "integrations/llama/src/lib.rs",
    "tests/layer/src/lib.rs",
    "tests/serial-layer/src/lib.rs",
];

/// The segments of a path. That of a module starts below the crate's root.
type Segments = Vec<String>;
/// For each module that has a file, the others that it uses.
type Imports = BTreeMap<Segments, BTreeSet<Segments>>;

#[derive(Default)]
struct Module {
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<String, Segments>,
    /// The paths that it uses itself, and does not merely export again.
    paths: Vec<Segments>,
}

fn join(path: &[String], name: &impl ToString) -> Segments {
    [path, &[name.to_string()]].concat()
}

fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<(String, Segments)> {
    match tree {
        UseTree::Path(it) => flatten(&it.tree, &join(prefix, &it.ident)),
        UseTree::Group(it) => it.items.iter().flat_map(|tree| flatten(tree, prefix)).collect(),
        UseTree::Name(it) if it.ident == "self" => {
            vec![(prefix[prefix.len() - 1].clone(), prefix.into())]
        }
        UseTree::Name(it) => vec![(it.ident.to_string(), join(prefix, &it.ident))],
        UseTree::Rename(it) => vec![(it.rename.to_string(), join(prefix, &it.ident))],
        UseTree::Glob(_) => vec![("*".into(), join(prefix, &"*"))],
    }
}

/// By tokens, so that the arguments of macros count too. A name after a dot is a field or a method.
fn paths_in(tokens: TokenStream, paths: &mut Vec<Segments>) {
    let (mut path, mut marks) = (Vec::new(), String::new());
    for token in tokens {
        match token {
            TokenTree::Punct(mark) => marks.push(mark.as_char()),
            TokenTree::Ident(name) => {
                if marks != "::" {
                    paths.push(std::mem::take(&mut path));
                }
                path.extend((marks != ".").then(|| name.to_string()));
                marks.clear();
            }
            TokenTree::Group(group) => paths_in(group.stream(), paths),
            TokenTree::Literal(_) => marks.clear(),
        }
    }
    paths.push(path);
}

fn load(read: &impl Fn(&[String]) -> String, name: Segments, all: &mut BTreeMap<Segments, Module>) {
    let mut module = Module::default();
    for item in syn::parse_file(&read(&name)).unwrap().items {
        match item {
            Item::Mod(it)
                if it
                    .attrs
                    .iter()
                    .any(|it| it.to_token_stream().to_string() == "# [cfg (test)]") => {}
            Item::Mod(it) if it.content.is_none() => load(read, join(&name, &it.ident), all),
            Item::Use(it) => {
                let names = flatten(&it.tree, &[]);
                if matches!(it.vis, Visibility::Inherited) {
                    module.paths.extend(names.iter().map(|(_, path)| path.clone()));
                }
                module.aliases.extend(names);
            }
            other => paths_in(other.into_token_stream(), &mut module.paths),
        }
    }
    all.insert(name, module);
}

/// The module that defines what `path` names in module `from`. `None` if it is outside the crate, or a module.
fn resolve(all: &BTreeMap<Segments, Module>, from: &[String], path: &[String]) -> Option<Segments> {
    let mut at = from.to_vec();
    for (index, name) in path.iter().enumerate() {
        match name.as_str() {
            "crate" => at.clear(),
            "super" => _ = at.pop(),
            "self" => {}
            _ if all.contains_key(&join(&at, name)) => at.push(name.clone()),
            _ => {
                let alias =
                    all[&at].aliases.get(name).filter(|target| name != "*" && target[0] != *name);
                return match alias {
                    Some(target) => resolve(all, &at, &[target, &path[index + 1..]].concat()),
                    None => (index > 0).then_some(at),
                };
            }
        }
    }
    None
}

fn imports(read: impl Fn(&[String]) -> String) -> Imports {
    let mut all = BTreeMap::new();
    load(&read, Vec::new(), &mut all);
    let used_by = |(name, module): (&Segments, &Module)| {
        let used = module.paths.iter().filter_map(|path| resolve(&all, name, path));
        (name.clone(), used.filter(|other| other != name).collect())
    };
    all.iter().map(used_by).collect()
}

fn imports_of_crate(root: &str) -> Imports {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(root);
    imports(|module| {
        let folder = root.with_file_name(PathBuf::from_iter(module));
        let files = [folder.with_extension("rs"), folder.join("mod.rs")];
        let file = files.iter().find(|file| !module.is_empty() && file.exists());
        std::fs::read_to_string(file.unwrap_or(&root)).unwrap()
    })
}

/// Takes away the modules that use no other, or that no other uses, until only circles are left.
fn in_circles(mut imports: Imports) -> Vec<String> {
    let is_outside = |imports: &Imports, name: &Segments| {
        !imports[name].iter().any(|other| imports.contains_key(other))
            || !imports.values().any(|used| used.contains(name))
    };
    while let Some(name) = imports.keys().find(|name| is_outside(&imports, name)).cloned() {
        imports.remove(&name);
    }
    imports.keys().map(|name| name.join("::")).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for root in CRATE_ROOTS {
        assert_eq!(in_circles(imports_of_crate(root)), [""; 0], "in {root}");
    }
}

#[test]
fn no_module_of_the_library_uses_one_above_it() {
    let row = |module: &str| LAYERS.iter().position(|row| row.contains(&module));
    let imports = imports_of_crate("src/lib.rs");
    assert!(imports.values().flatten().count() > imports.len(), "too few imports were found");
    for (user, used) in imports.iter().flat_map(|(it, all)| all.iter().map(move |used| (it, used)))
    {
        let is_allowed = match (&*user[0], &*used[0]) {
            ("ffi" | "perf", "perf") => true,
            ("perf", used) => LEAVES.contains(&used),
            (user, used) => row(user).zip(row(used)).is_some_and(|(user, used)| user <= used),
        };
        assert!(is_allowed, "{} uses {}", user.join("::"), used.join("::"));
    }
}

#[test]
fn a_circle_is_found_through_exports_renames_and_macros() {
    let circle_with = |source_of_b: &str| {
        in_circles(imports(|module| match module.first().map(String::as_str) {
            None => "mod a; mod b; pub use a::First as Renamed;".into(),
            Some("a") => "use super::{b::{self}}; pub struct First(b::Second);".into(),
            _ => format!("pub struct Second; {source_of_b}"),
        }))
    };
    assert_eq!(circle_with("fn f() { assert!(crate::Renamed::IS_NEW); }"), ["a", "b"]);
    assert_eq!(circle_with(r#"const TEXT: &str = "crate::a::First"; // crate::a::First"#), [""; 0]);
}
