//! Where a profile goes. The launcher and rank 0 both make sure that it can, before the job runs.

use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::Value;

/// A page, and the numbers beside it.
#[derive(Debug, Clone, PartialEq)]
pub struct ProfileFiles(PathBuf);

impl Value for ProfileFiles {
    const KIND: &str = "file";
    const WANTED: &str = "a file's name that ends in .html";

    /// The ending keeps a forgotten value from costing the user the program that follows it.
    fn parse(text: &str) -> Option<Self> {
        let path = PathBuf::from(String::parse(text)?);
        let ending = path.extension()?.to_ascii_lowercase();
        (ending == "html" || ending == "htm").then_some(Self(path))
    }
}

impl ProfileFiles {
    /// How the file of numbers begins.
    pub const MARK: &str = "{\"weft_profile\":";
    /// The topic under which rank 0 tells the launcher what it has written.
    pub const TOPIC: &str = "profile";

    pub fn page(&self) -> &Path {
        &self.0
    }

    pub fn numbers(&self) -> PathBuf {
        self.0.with_extension("json")
    }

    /// The same files, whatever directory is current later.
    pub fn anchored(self) -> Self {
        Self(std::path::absolute(&self.0).unwrap_or(self.0))
    }

    /// Those of a job that this process leads, and that another has spawned.
    pub fn of_spawned_job(self) -> Self {
        Self(self.0.with_extension(format!("spawned-{}.html", std::process::id())))
    }

    /// Says why the files could not be written, and leaves them as they are.
    pub fn check(&self) -> Result<(), String> {
        let numbers = self.numbers();
        for path in [self.page(), &numbers] {
            let tried = match File::create_new(path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    OpenOptions::new().write(true).open(path).map(drop)
                }
                created => created.and_then(|_| fs::remove_file(path)),
            };
            tried.map_err(|error| format!("cannot write the profile to {path:?}: {error}"))?;
        }
        let mut start = Vec::new();
        _ = File::open(&numbers).and_then(|file| file.take(Self::MARK.len() as u64).read_to_end(&mut start));
        if start.is_empty() || start == Self::MARK.as_bytes() {
            return Ok(());
        }
        Err(format!(
            "the profile's numbers would replace {numbers:?}, which is no profile. Choose another name"
        ))
    }

    /// What to say if the job ends without writing them.
    pub fn unwritten(&self) -> String {
        let stale = if self.0.exists() {
            format!(" {} is from an earlier run.", self.0.display())
        } else {
            String::new()
        };
        format!("No profile was written, because not every rank reached MPI_Finalize.{stale}")
    }
}
