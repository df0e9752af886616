//! The file by which the Vulkan loader finds the layer.
//!
//! It names the plug-in's path, so it is written when that is known. An install can then be moved.

use std::env;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::NamedTempFile;

pub const PLUG_IN: &str = "libsluice_llama.so";
pub const LAYER: &str = "VK_LAYER_SLUICE_llama";
/// Where the loader looks, below a configuration folder.
pub const FOLDER: &str = "vulkan/explicit_layer.d";

/// Gives the configuration folder that holds the manifest. It also has a link to the plug-in,
/// since `LD_PRELOAD` cannot name a path with a space.
pub fn write(plug_in: &Path) -> Result<PathBuf> {
    let library =
        plug_in.to_str().with_context(|| format!("the path {} is not UTF-8", plug_in.display()))?;
    let text = serde_json::json!({
        "file_format_version": "1.2.0",
        "layer": {
            "name": LAYER,
            "type": "GLOBAL",
            "library_path": library,
            "api_version": "1.4.0",
            "implementation_version": "1",
            "description": "Shares llama.cpp's device with Sluice",
        },
    })
    .to_string();
    let named = |name| env::var_os(name).map(PathBuf::from);
    let homes = [
        named("XDG_RUNTIME_DIR"),
        Some(env::temp_dir()),
        named("XDG_CACHE_HOME"),
        named("HOME").map(|home| home.join(".cache")),
    ];
    let mut failure = anyhow!("no folder has an absolute path without a colon or a space");
    // The folder goes into lists that these divide.
    let usable =
        |home: &PathBuf| home.is_absolute() && !home.to_string_lossy().contains([':', ' ']);
    for home in homes.into_iter().flatten().filter(usable) {
        match write_below(&home, &text, plug_in) {
            Ok(folder) => return Ok(folder),
            Err(cause) => failure = cause.context(home.display().to_string()),
        }
    }
    Err(failure.context(
        "cannot write the Vulkan layer's manifest; set XDG_RUNTIME_DIR to a folder of yours",
    ))
}

fn write_below(home: &Path, text: &str, plug_in: &Path) -> Result<PathBuf> {
    let mut file = NamedTempFile::new_in(home)?;
    let user = file.as_file().metadata()?.uid();
    let own = home.join(format!("sluice-{user}"));
    DirBuilder::new().recursive(true).mode(0o700).create(&own)?;
    // Whoever can write here chooses a library that the program loads.
    let found = fs::symlink_metadata(&own)?;
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0,
        "others can use {}",
        own.display()
    );

    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    let configuration = own.join(format!("{:016x}", hasher.finish()));
    fs::create_dir_all(configuration.join(FOLDER))?;
    file.write_all(text.as_bytes())?;
    file.persist(configuration.join(FOLDER).join("sluice_llama.json"))?;
    match symlink(plug_in, configuration.join(PLUG_IN)) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(cause.into()),
        _ => Ok(configuration),
    }
}
