//! Holds the source to the map in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Each has one version for each operating system.
const PER_SYSTEM: [&str; 5] = ["Interface", "Held", "Relay", "DemoArgs", "LabArgs"];

fn sources(path: PathBuf) -> Vec<PathBuf> {
    let is_product = |name: &str| name.ends_with(".rs") && !name.ends_with("tests.rs");
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(is_product(path.to_str().unwrap()).then_some(path)),
    }
}

/// What some code takes from the crate's root, and the types that it defines.
#[derive(Default)]
struct Scan {
    roots: BTreeSet<String>,
    types: Vec<String>,
}

impl Scan {
    /// `depth` is how many modules the code is below the root. Macros' arguments are seen too.
    fn code(&mut self, stream: TokenStream, depth: usize) {
        let tokens = Vec::from_iter(stream);
        let word = |at: usize| match tokens.get(at) {
            Some(TokenTree::Group(_)) | None => String::new(),
            Some(token) => token.to_string(),
        };
        for (at, token) in tokens.iter().enumerate() {
            let before = |back: usize| at.checked_sub(back).map(word).unwrap_or_default();
            match (token, word(at).as_str()) {
                (TokenTree::Group(_), _) if before(2) == "mod" && before(1) == "tests" => {}
                (TokenTree::Group(group), _) => {
                    let is_visibility =
                        before(1) == "pub" && group.delimiter() == Delimiter::Parenthesis;
                    if !is_visibility {
                        self.code(group.stream(), depth + usize::from(before(2) == "mod"));
                    }
                }
                (_, "crate") if before(1) == "extern" => _ = self.roots.insert("extern".into()),
                (_, "crate") => self.path(&tokens[at + 1..], 0),
                (_, "super") => self.path(&tokens[at + 1..], depth - 1),
                (_, "path") if word(at + 1) == "=" && at == 0 => {
                    _ = self.roots.insert("#[path]".into())
                }
                (_, "struct" | "enum" | "trait") if word(at + 1) != "$" => {
                    self.types.push(word(at + 1))
                }
                // The form that `named_choices!` takes.
                (TokenTree::Ident(name), _)
                    if word(at + 1) == "," && word(at + 2).starts_with('"') =>
                {
                    let has_choices = matches!(tokens.get(at + 4), Some(TokenTree::Group(list)) if list.delimiter() == Delimiter::Brace);
                    self.types.extend(has_choices.then(|| name.to_string()));
                }
                // serde's and schemars' attributes hold paths in strings.
                (TokenTree::Literal(_), text)
                    if text.starts_with("\"crate::") || text.starts_with("\"super::") =>
                {
                    self.code(text.trim_matches('"').parse().unwrap(), depth);
                }
                _ => {}
            }
        }
    }

    /// Follows the `rest` of a path from a module at `depth`.
    fn path(&mut self, rest: &[TokenTree], depth: usize) {
        let is_colon = |token: &TokenTree| token.to_string() == ":";
        let rest = &rest[rest.iter().take_while(|token| is_colon(token)).count()..];
        match rest.first() {
            Some(TokenTree::Group(group)) => {
                let branches = Vec::from_iter(group.stream());
                let branches = branches.split(|token| token.to_string() == ",");
                branches
                    .filter(|branch| !branch.is_empty())
                    .for_each(|branch| self.path(branch, depth));
            }
            Some(step) if step.to_string() == "super" => self.path(&rest[1..], depth - 1),
            Some(step) if depth == 0 => _ = self.roots.insert(step.to_string()),
            _ => {}
        }
    }
}

fn scan(text: &str, depth: usize) -> Scan {
    let mut scan = Scan::default();
    scan.code(text.parse().unwrap(), depth);
    scan
}

#[test]
fn every_form_of_import_is_seen() {
    for (code, root) in [
        ("use crate::cli::Exit;", "cli"),
        ("use crate::{\n    cli::{self, Exit},\n};", "cli"),
        ("use crate::{{cli as other}};", "cli"),
        ("use super::super::cli;", "cli"),
        ("use super::{Own, super::{cli}};", "cli"),
        ("mod inner { pub(crate) use super::super::super::cli; }", "cli"),
        ("fn f() { println!(\"{}\", crate :: cli :: name()); }", "cli"),
        ("macro_rules! m { () => { $crate::cli::f() } }", "cli"),
        ("#[serde(with = \"crate::cli::form\")] struct A;", "cli"),
        ("use crate::Settings;", "Settings"),
        ("use crate::*;", "*"),
        ("use crate as root;", "as"),
        ("extern crate self as root;", "extern"),
        ("#[path = \"../cli/mod.rs\"] mod other;", "#[path]"),
    ] {
        assert_eq!(Vec::from_iter(scan(code, 2).roots), [root], "{code}");
    }
    assert!(
        scan("use super::Own; mod tests { use crate::cli; } // crate::cli", 2).roots.is_empty()
    );
}

#[test]
fn dependencies_point_one_way_unsafe_has_one_home_and_a_name_means_one_type() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let table = page.split("## ").find(|section| section.starts_with("Modules")).unwrap();
    let rows = table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    let modules = Vec::from_iter(rows.chain(["internals"]));
    let (mut types, mut seen) = (BTreeMap::new(), BTreeSet::new());
    for file in sources(root.join("src")) {
        let name = file.strip_prefix(root.join("src")).unwrap().with_extension("");
        let steps = Vec::from_iter(
            name.iter().map(|step| step.to_str().unwrap()).filter(|&step| step != "mod"),
        );
        if ["lib", "main", "bin"].contains(&steps[0]) {
            continue;
        }
        let place = modules.iter().position(|&module| module == steps[0]);
        let allowed = &modules[..=place.unwrap_or_else(|| panic!("{name:?} is not on the map"))];
        seen.insert(steps[0].to_owned());
        let text = fs::read_to_string(&file).unwrap();
        let found = scan(&text, steps.len());
        for used in &found.roots {
            assert!(allowed.contains(&used.as_str()), "{name:?} uses {used}");
        }
        for defined in found.types.into_iter().filter(|it| !PER_SYSTEM.contains(&it.as_str())) {
            let twin = types.insert(defined.clone(), name.clone());
            assert!(twin.is_none(), "{defined} is in both {name:?} and {twin:?}");
        }
        assert!(
            name.starts_with("tester/port") || !text.contains("unsafe_code"),
            "{name:?} allows unsafe"
        );
    }
    assert_eq!(seen.len(), modules.len(), "the map has a module that is not there");
}
