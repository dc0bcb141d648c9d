//! dat.conf, the site's list of adapters and the libraries that drive them.
//!
//! libdat2 reads the file too, but drops a line for a carriage return or a missing last field.

use std::path::{Path, PathBuf};

/// Where distributions keep the file.
const PLACES: [&str; 3] = ["/etc/dat.conf", "/etc/rdma/dat.conf", "/etc/dapl/dat.conf"];

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub name: String,
    pub is_default: bool,
    pub library: String,
    /// An RDMA device, a network interface, an address or a host name, as the library likes.
    pub device: String,
    pub port: u32,
}

pub struct Registry {
    pub path: PathBuf,
    /// The entries for uDAPL 2, in the file's order.
    pub entries: Vec<Entry>,
    /// What is wrong with each line that could not be read.
    pub complaints: Vec<String>,
}

impl Registry {
    /// `None` if the machine has no such file, and the user has named none.
    pub fn find() -> Option<PathBuf> {
        let named = std::env::var_os("DAT_OVERRIDE").filter(|path| !path.is_empty()).map(PathBuf::from);
        named.or_else(|| PLACES.iter().map(PathBuf::from).find(|path| path.exists()))
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        let bytes =
            std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok(Self::parse(path, &String::from_utf8_lossy(&bytes)))
    }

    fn parse(path: &Path, text: &str) -> Self {
        let mut registry = Self { path: path.into(), entries: Vec::new(), complaints: Vec::new() };
        let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
        while let Some((number, line)) = lines.next() {
            let mut line = line.trim().to_owned();
            // The sample file shows an entry continued with a backslash.
            while !line.starts_with('#') && line.ends_with('\\') {
                line.pop();
                line = format!("{line} {}", lines.next().map_or("", |(_, more)| more.trim()));
            }
            match fields(&line).and_then(|fields| entry(&fields)) {
                Ok(entry) => registry.entries.extend(entry),
                Err(why) => registry.complaints.push(format!("{}:{number}: {why}", path.display())),
            }
        }
        registry
    }
}

fn fields(line: &str) -> Result<Vec<&str>, String> {
    // Lines pasted from a manual have typographic quotes.
    const QUOTES: [char; 3] = ['"', '“', '”'];
    let (mut fields, mut rest) = (Vec::new(), line.trim_start());
    while !rest.is_empty() && !rest.starts_with('#') {
        let (field, after) = match rest.strip_prefix(QUOTES) {
            Some(quoted) => quoted.split_once(QUOTES).ok_or("a quote is not closed")?,
            None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
        };
        fields.push(field);
        rest = after.trim_start();
    }
    Ok(fields)
}

/// `None` for an empty line, or an entry for another interface than uDAPL 2.
fn entry(fields: &[&str]) -> Result<Option<Entry>, String> {
    let &[name, interface, _threads, default, library, _version, ref parameters @ ..] = fields else {
        let form = "NAME u2.0 nonthreadsafe default LIBRARY dapl.2.0 \"DEVICE PORT\" \"\"";
        return if fields.is_empty() { Ok(None) } else { Err(format!("too few fields; the form is {form}")) };
    };
    let is_version = |text: &str| text.starts_with(['u', 'k']) && text[1..].parse::<f32>().is_ok();
    if !is_version(interface) {
        return Err(format!("the second field is {interface:?}, where a version such as u2.0 belongs"));
    }
    if !interface.starts_with("u2.") {
        return Ok(None);
    }
    let mut words = parameters.iter().flat_map(|field| field.split_whitespace());
    let (Some(device), Some(Ok(port))) = (words.next(), words.next().map(str::parse)) else {
        return Err(format!("{name} needs a device and a port number, such as \"mlx5_0 1\" or \"ib0 0\""));
    };
    let is_default = default == "default";
    Ok(Some(Entry { name: name.into(), is_default, library: library.into(), device: device.into(), port }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "ofa-v2-ib0 u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"ib0 0\" \"\"\n";

    fn parse(text: &str) -> Registry {
        Registry::parse(Path::new("dat.conf"), text)
    }

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        let (name, library, device) = ("ofa-v2-ib0".into(), "libdaplofa.so.2".into(), "ib0".into());
        let wanted = [Entry { name, is_default: true, library, device, port: 0 }];
        for text in [
            CLEAN.into(),
            CLEAN.trim_end().into(),
            CLEAN.replace('\n', "\r\n"),
            CLEAN.replace(' ', " \t "),
            CLEAN.replace(' ', "\u{a0}"),
            CLEAN.replace(" \"\"", ""),
            CLEAN.replace('"', ""),
            CLEAN.replace("\"ib0 0\" \"\"", "“ib0 0” “”"),
            CLEAN.replace('\n', " # the \"fast one\n"),
            CLEAN.replace("default ", "default \\\r\n    "),
            format!("\u{feff}{CLEAN}"),
            format!("# <ia_name> <lib_path> \\\n{CLEAN}\n   \n"),
            format!("OpenIB-cma u1.2 nonthreadsafe default libdaplcma.so.1 dapl.1.2 \"ib0 0\" \"\"\n{CLEAN}"),
        ] {
            let registry = parse(&text);
            assert_eq!((&registry.entries[..], registry.complaints), (&wanted[..], Vec::new()), "{text:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named_and_spoils_no_other() {
        for (line, complaint) in [
            ("ib0 0\n".into(), "too few fields"),
            (CLEAN.replace("0\" \"\"", "0"), "a quote is not closed"),
            (CLEAN.replace("ib0 0", "ib0"), "needs a device and a port number"),
            (CLEAN.replace("u2.0 ", ""), "where a version such as u2.0 belongs"),
        ] {
            let Registry { entries, complaints, .. } = parse(&format!("\n{line}{CLEAN}"));
            assert_eq!((entries.len(), complaints.len()), (1, 1));
            assert!(
                complaints[0].starts_with("dat.conf:2: ") && complaints[0].contains(complaint),
                "{complaints:?}"
            );
        }
    }

    #[test]
    fn the_distributions_own_file_reads_cleanly() {
        let registry = Registry::read(Path::new(PLACES[0])).unwrap();
        assert_eq!(registry.complaints, [""; 0]);
        assert!(registry.entries.iter().any(|entry| entry.device == "mlx5_0" && entry.port == 1));
    }
}
