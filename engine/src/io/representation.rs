//! How numbers are stored in a file, when that is not as in memory.

use std::sync::Arc;

use weft_datatype::{Basic, Datatype, Recipe};

use super::Data;
use crate::Result;

pub trait Conversion: Send + Sync {
    /// The bytes that one value of a predefined type takes in the file.
    fn size(&self, predefined: &Datatype) -> Result<usize>;

    /// Fills `stored`, which has room for exactly all of the data.
    fn encode(&self, data: &Data, stored: &mut [u8]) -> Result<()>;

    /// Fills as much of `data` as `stored` has values for. Returns how many bytes of memory that is.
    fn decode(&self, data: &Data, stored: &[u8]) -> Result<usize>;

    /// A type with the layout that `datatype` has in the file. Distances given in elements scale with them.
    fn stored(&self, datatype: &Datatype) -> Result<Datatype> {
        let mut recipe = datatype.recipe().clone();
        use Recipe::*;
        match &mut recipe {
            Named(_) | F90Real { .. } | F90Complex { .. } | F90Integer { .. } => {
                // The markers of bounds have no size.
                if datatype.size() > 0 {
                    recipe =
                        Contiguous { count: self.size(datatype)?, old: Datatype::basic(Basic::Byte).clone() };
                }
            }
            Struct { types, .. } => {
                *types = types.iter().map(|field| self.stored(field)).collect::<Result<_>>()?
            }
            Dup { old }
            | Contiguous { old, .. }
            | Vector { old, .. }
            | Hvector { old, .. }
            | Indexed { old, .. }
            | Hindexed { old, .. }
            | IndexedBlock { old, .. }
            | HindexedBlock { old, .. }
            | Subarray { old, .. }
            | Darray { old, .. }
            | Resized { old, .. } => *old = self.stored(old)?,
        }
        Ok(Datatype::new(recipe)?)
    }
}

#[derive(Clone)]
pub struct Representation {
    pub name: String,
    pub conversion: Option<Arc<dyn Conversion>>,
}

impl Representation {
    pub fn native() -> Self {
        Self { name: "native".into(), conversion: None }
    }

    /// One of those that MPI defines.
    pub fn named(name: &str) -> Option<Self> {
        let conversion: Option<Arc<dyn Conversion>> = match &*name.to_ascii_lowercase() {
            "native" | "internal" => None,
            "external32" => Some(Arc::new(External32)),
            _ => return None,
        };
        Some(Self { name: name.into(), conversion })
    }

    /// A type with the layout that `datatype` has in the file.
    pub fn stored(&self, datatype: &Datatype) -> Result<Datatype> {
        self.conversion
            .as_ref()
            .map_or_else(|| Ok(datatype.clone()), |conversion| conversion.stored(datatype))
    }
}

struct External32;

impl Conversion for External32 {
    fn size(&self, predefined: &Datatype) -> Result<usize> {
        Ok(predefined.external32_size())
    }

    fn encode(&self, data: &Data, stored: &mut [u8]) -> Result<()> {
        // SAFETY: the maker of the data keeps it readable.
        Ok(unsafe { data.datatype().pack_external32(data.base(), data.count(), stored) }?)
    }

    fn decode(&self, data: &Data, stored: &[u8]) -> Result<usize> {
        // SAFETY: the maker of the data keeps it writable.
        Ok(unsafe { data.datatype().unpack_external32(data.base(), data.count(), stored) }?)
    }
}
