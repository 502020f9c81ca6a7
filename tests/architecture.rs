//! Modules depend only on those above them in the table of `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn dependencies_point_one_way_and_unsafe_has_one_home() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let table = page.split("## ").find(|section| section.starts_with("Modules")).unwrap();
    let rows = table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    let modules = Vec::from_iter(rows.chain(["internals"]));
    for (place, module) in modules.iter().enumerate() {
        let files = sources(root.join("src").join(module));
        let files = files.iter().filter(|file| !file.to_string_lossy().ends_with("tests.rs"));
        let texts = Vec::from_iter(files.filter_map(|file| fs::read_to_string(file).ok()));
        assert!(!texts.is_empty(), "there is no module {module}");
        for text in &texts {
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            for below in &modules[place + 1..] {
                let uses =
                    [':', ';'].iter().any(|end| code.contains(&format!("crate::{below}{end}")));
                assert!(!uses, "{module} uses {below}");
            }
            assert!(*module == "port" || !text.contains("unsafe_code"), "{module} allows unsafe");
        }
    }
}
