//! Writes the Rust of `libmpifort`: each Fortran procedure converts its arguments and calls the C function.

use super::{Binding, Form, HANDLES, MOST_DIMENSIONS, SIZED, bound, mpich_names};
use crate::model::{Function, Parameter};
use crate::rust::{aliases, list};
use std::collections::{BTreeMap, BTreeSet};

/// Also names each of `by_hand`: a function of the including module, with the MPI procedures that it is.
pub fn wrappers(by_hand: &[(&str, &[&str])]) -> String {
    let named = |(symbol, names): &(&str, &[&str])| {
        aliases(symbol, names.iter().flat_map(|name| spellings(name).chain(mpich_names::of_helper(name))))
    };
    let comparisons = [("handles_equal", "eq"), ("handles_differ", "ne")].map(|(symbol, how)| {
        let ours = HANDLES.iter().map(|name| format!("{name}_{how}_").to_lowercase());
        aliases(symbol, ours.chain(mpich_names::of_comparisons(how == "eq")))
    });
    let sizes = [1, 2, 4, 8, 16, 32].map(size_of);
    procedures() + &by_hand.iter().map(named).chain(sizes).chain(comparisons).collect::<String>()
}

/// Bindings that pass a function's arguments alike share one wrapper.
fn procedures() -> String {
    let mut wrappers = BTreeMap::<String, Vec<String>>::new();
    for binding in [Binding::Integers, Binding::Types, Binding::Sections, Binding::Mpich] {
        for function in bound(binding) {
            wrappers.entry(wrapper(&function, binding)).or_default().extend(symbols(&function, binding));
        }
    }
    let define = |(number, (wrapper, names))| {
        let symbol = format!("wrapper_{number}");
        let names = aliases(&symbol, BTreeSet::from_iter(names));
        format!("#[unsafe(no_mangle)]\npub unsafe extern \"C\" fn {symbol}{wrapper}{names}")
    };
    wrappers.into_iter().enumerate().map(define).collect()
}

fn symbols(function: &Function, binding: Binding) -> Vec<String> {
    let name = function.specific_name(binding);
    match binding {
        Binding::Integers => {
            let with_pointer =
                function.parameters().any(|it| it.name == "baseptr").then(|| format!("{name}_cptr"));
            [name].into_iter().chain(with_pointer).flat_map(|name| spellings(&name)).collect()
        }
        Binding::Mpich => mpich_names::of_function(function),
        _ if function.takes_sections(binding) => vec![format!("P{name}"), name],
        _ => ["", "p"].map(|prefix| format!("{prefix}{name}_").to_lowercase()).into(),
    }
}

/// The symbols that compilers make of a procedure's name, and of its profiling name.
fn spellings(name: &str) -> impl Iterator<Item = String> + use<> {
    [name.to_string(), format!("P{name}")].into_iter().flat_map(|name| {
        let lower = name.to_lowercase();
        [format!("{lower}_"), format!("{lower}__"), lower, name.to_uppercase()]
    })
}

/// A function's definition, from its parameters on.
fn wrapper(function: &Function, binding: Binding) -> String {
    let (forms, callee) = (function.forms(binding), function.fortran_entry().unwrap_or(function.c_name()));
    let present = || forms.iter().filter(|(_, form)| *form != Form::Absent);
    // A text's length comes after every other argument.
    let lengths = present().filter(|(_, form)| matches!(form, Form::Text | Form::TextOut | Form::Texts));
    let parameters = list(
        present()
            .map(|(it, _)| format!("{}: *mut u8", it.name))
            .chain(function.has_ierror().then(|| "ierror: *mut c_int".into()))
            .chain(lengths.map(|(it, _)| format!("{}_length: Length", it.name))),
    );
    let steps: Vec<_> = forms.iter().map(|&(parameter, form)| steps(parameter, form)).collect();
    let [before, after] = [0, 2].map(|at| steps.iter().map(|it| &*it[at]).collect::<String>());
    let arguments = list(steps.iter().map(|it| it[1].clone()));
    let types = list(forms.iter().map(|(it, _)| format!("_: {}", c_type(it))));
    let (result, returns, end) = match function.returns.as_deref() {
        None if function.has_ierror() => ("c_int", "()", "if !ierror.is_null() { *ierror = code; }"),
        None => ("c_int", "()", ""),
        Some("double") => ("f64", "f64", "code"),
        Some("MPI_Aint") => ("i64", "i64", "code"),
        Some(_) => ("c_int", "c_int", "code"),
    };
    format!(
        "({parameters}) -> {returns} {{\n    unsafe extern \"C\" {{ fn {callee}({types}) -> {result}; }}\n    \
         {before}let code = {callee}({arguments}); {after}{end}\n}}\n"
    )
}

fn c_type(parameter: &Parameter) -> &'static str {
    match parameter {
        Parameter { stars: 1.., .. } => "*mut u8",
        _ if !parameter.brackets.is_empty() || parameter.base == "MPI_File" => "*mut u8",
        _ if parameter.is_wide() => "i64",
        _ => "c_int",
    }
}

/// What comes before the call, the argument for C, and what comes after. `$` is the parameter.
fn steps(parameter: &Parameter, form: Form) -> [String; 3] {
    let is_trimmed =
        ["key", "value", "filename", "command", "port_name", "service_name"].contains(&&*parameter.name);
    match form {
        Form::Absent => ["", "std::mem::zeroed()", ""],
        Form::Value => ["", "*$.cast()", ""],
        Form::Reference | Form::Procedure | Form::PointerOut => ["", "$", ""],
        Form::Choice => ["", "choice($)", ""],
        Form::Described(slot) => {
            return ["".into(), format!("described({}, {slot})", parameter.name), "".into()];
        }
        Form::GnuDescribed(slot) => {
            return ["".into(), format!("GnuArray::new({}).in_place({slot})", parameter.name), "".into()];
        }
        Form::GnuData if parameter.constant => {
            ["let mut $ = GnuArray::new($).side_by_side(false); ", "$.start()", ""]
        }
        Form::GnuData => ["let mut $ = GnuArray::new($).side_by_side(true); ", "$.start()", ""],
        Form::GnuAddress => ["", "GnuArray::new($).start()", ""],
        Form::Untouched => ["let mut $ = 0_usize; ", "(&raw mut $).cast()", ""],
        Form::Status => ["", "statuses($)", ""],
        Form::Weights => ["", "edge_weights($)", ""],
        Form::Text if is_trimmed => {
            ["let mut $ = to_c(characters($, $_length).trim_ascii_start()); ", "$.as_mut_ptr()", ""]
        }
        Form::Text => ["let mut $ = to_c(characters($, $_length)); ", "$.as_mut_ptr()", ""],
        Form::TextOut => ["let mut $_c = TextOut::new(); ", "$_c.room()", "$_c.store($, $_length); "],
        Form::Texts => [
            match &*parameter.name {
                "argv" => {
                    "let mut $ = Texts::at_root($, $_length, root, comm); let $_c = $.arguments(0, 1); "
                }
                "array_of_argv" => {
                    "let mut $ = Texts::at_root($, $_length, root, comm); let $_c = $.lists(count); "
                }
                _ => "let mut $ = Texts::at_root($, $_length, root, comm); let $_c = $.commands(count); ",
            },
            "$_c",
            "",
        ],
        Form::ErrorCodes => ["", "error_codes($)", ""],
        Form::Room => ["let mut $_c = with_nul($); ", "(&raw mut $_c).cast()", "without_nul($, $_c); "],
        Form::Index => ["", "$", "count_from_one($, 1); "],
        Form::Indices => ["", "$", "if has_results(code) { count_from_one($, *outcount.cast()); } "],
        Form::Pointer => ["", "*$.cast()", ""],
        Form::Narrow => ["", "*$.cast::<c_int>() as isize as _", ""],
        Form::NarrowOut => [
            "let mut $_c = *$.cast::<c_int>() as i64; ",
            "(&raw mut $_c).cast()",
            "*$.cast() = $_c as c_int; ",
        ],
        Form::NarrowArray => ["let mut $ = widened($, *count.cast()); ", "$.as_mut_ptr().cast()", ""],
        Form::File => ["", "PMPI_File_f2c(*$.cast())", ""],
        Form::FilePlace => [
            "let mut $_c = PMPI_File_f2c(*$.cast()); ",
            "(&raw mut $_c).cast()",
            "*$.cast() = PMPI_File_c2f($_c); ",
        ],
    }
    .map(|step| step.replace('$', &parameter.name))
}

/// `MPI_SIZEOF` of the kinds with so many bytes, under the names that our module and MPICH's have for them.
fn size_of(bytes: usize) -> String {
    let shapes = |(kind, ..): (&'static str, _, _)| {
        (0..=MOST_DIMENSIONS).map(move |dimensions| format!("mpi_sizeof_{kind}_{dimensions}"))
    };
    let ours =
        SIZED.iter().copied().filter(|it| it.2 == bytes).flat_map(shapes).flat_map(|name| spellings(&name));
    format!(
        "#[unsafe(no_mangle)]\npub extern \"C\" fn size_of_{bytes}(_: *const u8, size: &mut c_int, ierror: Option<&mut c_int>) \
         {{ *size = {bytes}; if let Some(ierror) = ierror {{ *ierror = 0 }} }}\n{}",
        aliases(&format!("size_of_{bytes}"), ours.chain(mpich_names::of_size_of(bytes)))
    )
}
