//! Keeping this machine's paths out of the reports in an export, where compilers and tracebacks
//! have put them.

use std::path::Path;

use regex_lite::{Captures, Regex};

/// Each absolute path is cut down to its last part. Only those in `folders` are found whole if they
/// hold spaces.
pub fn without_paths(text: &str, folders: &[&Path]) -> String {
    let outer = folders
        .iter()
        .flat_map(|folder| folder.ancestors())
        .filter_map(Path::to_str);
    let mut known =
        Vec::from_iter(outer.filter(|folder| folder.starts_with('/') && folder.len() > 1));
    known.sort_by_key(|folder| std::cmp::Reverse(folder.len()));
    let starts: String = known
        .into_iter()
        .map(|folder| regex_lite::escape(folder) + "|")
        .collect();
    let pattern = format!(r#"(^|[\s"'`(=,\[]|-I|-L|file://)((?:{starts}/[\w.-]+)[^\s"'`,:;()]*)"#);
    let Ok(pattern) = Regex::new(&pattern) else {
        return text.into();
    };
    let shorten = |found: &Captures| {
        let path = Path::new(&found[2]);
        let top = Path::new("/").join(path.iter().nth(1).unwrap_or_default());
        match path.file_name() {
            Some(name) if path != top && top.is_dir() => format!("{}{}", &found[1], name.display()),
            _ => found[0].to_owned(),
        }
    };
    pattern.replace_all(text, shorten).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_are_shortened() {
        let text = "/usr/my work/inc/a.h:3: File \"/usr/lib/b.py\", -I/usr/my work/inc a /b/c 1/2 https://x.org/usr/y";
        let short = "a.h:3: File \"b.py\", -Iinc a /b/c 1/2 https://x.org/usr/y";
        assert_eq!(without_paths(text, &[Path::new("/usr/my work/inc")]), short);
    }
}
