use super::*;

fn parsed(line: &str) -> Result<Request> {
    parse(line.split_whitespace().map(OsString::from))
}

#[test]
fn options_belong_to_the_program_that_follows() {
    let line = "--np=3 -env A -1 --mca btl self -x B=c=d one -n 7 -l : --bind-to none -wdir /x -- -two";
    let Request::Run(options) = parsed(line).unwrap() else { panic!("not a job") };
    let [one, two] = &options.programs[..] else { panic!("not two programs") };
    assert_eq!((one.ranks, two.ranks), (Some(3), None));
    let (one, two) = (&one.program, &two.program);
    assert_eq!(one.words, ["one", "-n", "7", "-l"].map(Word::new));
    assert_eq!(two.words, [Word::new("-two")]);
    assert_eq!(one.variables, [(Word::new("A"), Word::new("-1"))]);
    assert_eq!(options.shared.variables, [(Word::new("B"), Word::new("c=d"))]);
    assert_eq!((&one.directory, &two.directory), (&None, &Some(Word::new("/x"))));
    assert_eq!((options.pinning.binding, &*options.output.prefix), (Binding::None, ""));
}

#[test]
fn each_launcher_s_spelling_means_the_same() {
    for spellings in [
        &["-n 4", "-np 4", "--np=4", "-c 4", "/n 4", "-n 4 --oversubscribe --mca pml ucx -iface ib0"][..],
        &["-ppn 2", "-perhost 2", "-N 2", "--npernode 2", "--map-by ppr:2:node", "/cores 2"],
        &["-hosts a:2,b", "-hosts 2 a 2 b", "-hosts a:2 -hosts b"],
        &["-host n1,n2", "-H n[1-2]", "--host n1 --host n2"],
        &["-genv A b", "-genv A=b", "-x A=b"],
        &["-l", "--tag-output", "-prepend-rank", "/lines", "--output tag"],
        &["-rr", "--map-by node", "--bynode", "--map-by NODE:OVERSUBSCRIBE", "--rank-by node"],
        &["-bind-to core:4", "--bind-to core --map-by slot:PE=4", "--bind-to-core --cpus-per-proc 4"],
        &["-npersocket 2", "--map-by ppr:2:socket"],
        &["-launcher-exec my-ssh", "-bootstrap-exec my-ssh", "--mca plm_rsh_agent my-ssh"],
        &["--output-filename logs", "--output dir=logs:nocopy"],
        &["-print-rank-map", "--report-bindings", "--display map"],
    ] {
        let meaning = |spelling: &str| parsed(&format!("{spelling} program")).unwrap();
        assert_ne!(meaning(spellings[0]), meaning(""));
        spellings
            .iter()
            .for_each(|spelling| assert_eq!(meaning(spelling), meaning(spellings[0]), "{spelling}"));
    }
}

#[test]
fn the_tables_agree_with_each_other_and_with_the_manual() {
    let manual = include_str!("../../../docs/options.md");
    let mut seen = std::collections::HashSet::new();
    for &(names, meaning) in OPTIONS {
        if let Meaning::Short(other, _) | Meaning::Within(other, _) = meaning {
            known(other);
        }
        for name in names {
            assert!(seen.insert(name), "-{name} has two meanings");
            assert!(["`", " "].iter().any(|end| manual.contains(&format!("`-{name}{end}"))), "-{name}");
        }
    }
    for (variable, name) in DEFAULTS {
        assert!(seen.contains(name) && manual.contains(variable), "{variable}");
    }
}

#[test]
fn mistakes_are_named() {
    for (line, complaint) in [
        ("", "no program"),
        ("a :", "no program"),
        ("a : -n 2", "no program"),
        ("-n 2 : a", "no program before"),
        ("-n", "-n needs a value"),
        ("-n ./a", "not \"./a\""),
        ("-n 0 a", "from 1 to"),
        ("-n 99999999999 a", "from 1 to"),
        ("-env A", "-env needs a value"),
        ("-x =1 a", "variable's name"),
        ("--bindto core a", "Did you mean --bind-to?"),
        ("-wdri x a", "Did you mean -wdir?"),
        ("-machinfile x a", "Did you mean -machinefile?"),
        ("-frobnicate a", "-help lists"),
        ("-bind-to cpu a", "one of none, hwthread"),
        ("-bind-to user:0,x a", "CPUs such as"),
        ("-map-by ppr:2 a", "one of none"),
        ("-map-by core:wide a", "\"wide\""),
        ("-timeout nan a", "positive number of seconds"),
        ("-l=1 a", "takes no value"),
        ("-hostfile /absent a", "cannot read /absent"),
        ("-hostfile /dev/zero a", "larger than"),
        ("-hosts 3 a b", "needs 3 hosts"),
        ("-stdin all a", "one rank or none"),
        ("--rankfile ranks a", "not supported"),
    ] {
        let error = format!("{:#}", parsed(line).unwrap_err());
        assert!(error.contains(complaint), "{line:?} gave {error:?}");
    }
}
