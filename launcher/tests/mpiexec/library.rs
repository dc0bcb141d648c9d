use crate::harness::*;

/// An installation whose library says "weft", and programs linked to one that says "other". The other
/// greets the launcher as MPICH does.
const SETUP: &str = r#"
mkdir -p weft/{bin,lib} other
cp "$MPIEXEC" weft/bin
library() { echo "int puts(const char *), system(const char *); void hello(void) { $2; }" | cc -xc -shared -fPIC - -o "$1" -Wl,-soname,"${1##*/}"; }
library weft/lib/libmpi.so.12 'puts("weft")'
ln -s libmpi.so.12 weft/lib/libmpich.so.12
for name in libmpi.so.12 libmpich.so.12 libmpi.so.40; do
    library other/$name 'puts("other"); system("echo cmd=get_maxes >&$PMI_FD; read answer <&$PMI_FD")'
done
program() { echo 'void hello(void); int main(void) { hello(); }' | cc -o "$1" -xc - -xnone "${@:2}"; }
rpath='-Wl,--disable-new-dtags,-rpath,/nowhere:$ORIGIN/other'
program plain other/libmpi.so.12
program debian other/libmpich.so.12
program runpath other/libmpi.so.12 -Wl,--enable-new-dtags,-rpath,"$PWD/other"
program rpath other/libmpi.so.12 "$rpath"
program debian-rpath other/libmpich.so.12 "$rpath" -no-pie
program open-mpi other/libmpi.so.40
echo 'exec ./plain' >hides-plain
echo 'exec ./rpath' >hides-rpath
chmod +x hides-*
"#;

#[test]
fn programs_built_for_mpich_load_weft_or_the_user_is_told() {
    let folder = tempfile::tempdir().unwrap();
    prepare(folder.path(), SETUP);
    let start = |line: &str| {
        let mut job = command(folder.path().join("weft/bin/mpiexec"));
        job.args(["-bind-to", "none", "-n", "2"]).args(line.split(' ')).current_dir(&folder);
        Outcome::of(job.env("LD_LIBRARY_PATH", folder.path().join("other")))
    };
    for line in
        ["plain", "debian", "runpath", "rpath", "debian-rpath", "hides-plain", "env A=1 nice -n 1 ./rpath"]
    {
        assert_eq!(start(line).sorted_lines(), ["weft"; 2], "{line}");
    }

    let missed = start("hides-rpath");
    missed.reports(0, &["another MPI library"]);
    let advice = &missed.errors[missed.errors.find("-genv").unwrap()..];
    assert_eq!(start(&format!("{} hides-rpath", advice.trim())).sorted_lines(), ["weft"; 2]);

    start("open-mpi").reports(1, &["built for Open MPI"]);
}
