//! The service names that ranks publish.
//!
//! `mpiexec` keeps those of its own jobs. For the user's other jobs it also writes each to a file, which it
//! keeps locked, so that the names of an `mpiexec` that was killed are known for stale.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use weft_pmi::service::Answer;

#[derive(Default)]
pub struct Names {
    own: HashMap<Vec<u8>, (Vec<u8>, Option<Notice>)>,
    /// Why other jobs cannot see the latest name, for the user to hear of.
    pub trouble: Option<String>,
}

/// A name's file, for as long as the name is published.
struct Notice {
    path: PathBuf,
    _locked: File,
}

impl Drop for Notice {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

fn folder() -> PathBuf {
    let usual = || std::env::home_dir().unwrap_or_default().join(".cache/weft/names");
    weft_settings::NAMES_FOLDER.get().map_or_else(usual, PathBuf::from)
}

/// How the names of a service's files begin. A service's own name may hold anything.
fn stem(service: &[u8]) -> String {
    blake3::hash(service).to_hex()[..32].into()
}

fn quoted(text: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(text))
}

impl Notice {
    fn post(service: &[u8], port: &[u8]) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder())?;
        let mut draft = tempfile::Builder::new().prefix(".").tempfile_in(folder())?;
        draft.write_all(port)?;
        draft.as_file().sync_data()?;
        // Where the file system has no locks, every file counts as live.
        _ = draft.as_file().try_lock();
        let path =
            folder().join(stem(service) + &draft.path().file_name().unwrap_or_default().to_string_lossy());
        Ok(Self { _locked: draft.persist(&path)?, path })
    }

    /// When the file was written, and its port. A stale one is removed.
    fn read(path: &Path) -> Option<(std::time::SystemTime, Vec<u8>)> {
        let file = File::open(path).ok()?;
        match file.try_lock_shared() {
            Ok(()) => fs::remove_file(path).ok().and(None),
            Err(TryLockError::WouldBlock | TryLockError::Error(_)) => {
                Some((file.metadata().ok()?.modified().ok()?, fs::read(path).ok()?))
            }
        }
    }
}

impl Names {
    pub fn publish(&mut self, service: Vec<u8>, port: Vec<u8>) -> Answer {
        if self.own.contains_key(&service) {
            return Err(format!("{} is published already", quoted(&service)));
        }
        let notice = Notice::post(&service, &port).inspect_err(|error| {
            self.trouble = Some(format!(
                "warning: only the jobs of this mpiexec can look up {}: cannot write in {:?}: {error}. \
                 WEFT_NAMES_FOLDER names another folder.",
                quoted(&service),
                folder()
            ));
        });
        self.own.insert(service, (port, notice.ok()));
        Ok(Vec::new())
    }

    pub fn unpublish(&mut self, service: &[u8], port: &[u8]) -> Answer {
        match self.own.get(service) {
            Some((published, _)) if published == port => {
                self.own.remove(service);
                Ok(Vec::new())
            }
            Some(_) => Err(format!("{} is published with another port", quoted(service))),
            None => Err(format!("this job has not published {}", quoted(service))),
        }
    }

    /// This `mpiexec`'s own comes first, and then the newest of the user's.
    pub fn look_up(&self, service: &[u8]) -> Answer {
        let own = self.own.get(service).map(|(port, _)| port.clone());
        let newest = || {
            let (stem, files) = (stem(service), fs::read_dir(folder()).ok()?.flatten());
            let files = files.filter(|file| file.file_name().to_string_lossy().starts_with(&stem));
            files.filter_map(|file| Notice::read(&file.path())).max().map(|(_, port)| port)
        };
        own.or_else(newest).ok_or_else(|| {
            format!("no running job has published {}, here or in {:?}", quoted(service), folder())
        })
    }
}
