//! Other MPIs' variables, which stand in for a setting that is not set.

type Translation = fn(&str) -> Option<&'static str>;

/// Our name, theirs, and what their value means here.
const VARIABLES: [(&str, &str, Translation); 2] =
    [("WEFT_DEBUG", "I_MPI_DEBUG", debug_level), ("WEFT_FABRICS", "I_MPI_FABRICS", fabrics)];

/// The foreign variable that sets `name`, and the value it gives.
pub fn stand_in(name: &str) -> Option<(&'static str, &'static str)> {
    let (_, theirs, translate) = VARIABLES.iter().find(|(ours, ..)| *ours == name)?;
    Some((theirs, translate(&crate::variable(theirs)?.to_ascii_lowercase())?))
}

/// Intel's form is `LEVEL[,FLAGS]`, and it shows its collectives from level 6.
fn debug_level(text: &str) -> Option<&'static str> {
    match text.split(',').next()?.trim().parse::<i32>().ok()?.unsigned_abs() {
        0 => None,
        1..=5 => Some("1"),
        _ => Some("2"),
    }
}

/// Intel's form is `[WITHIN_A_NODE:]BETWEEN_NODES`. A name other than `tcp` asks for the fast network,
/// and which one that is, Weft finds out.
fn fabrics(text: &str) -> Option<&'static str> {
    match text.split_once(':').unwrap_or((text, text)) {
        ("tcp", "tcp") => Some("tcp"),
        ("shm", "tcp") => Some("shm,tcp"),
        ("ofi" | "dapl" | "ofa" | "tmi", _) => Some("^shm"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intels_values_keep_their_meaning() {
        let levels = ["0", "5", "+3,host,pid", "120", "loud"].map(debug_level);
        assert_eq!(levels, [None, Some("1"), Some("1"), Some("2"), None]);
        let lists = ["tcp", "shm:tcp", "ofi", "dapl:dapl", "shm:ofi", "shm"].map(fabrics);
        assert_eq!(lists, [Some("tcp"), Some("shm,tcp"), Some("^shm"), Some("^shm"), None, None]);
    }
}
