//! Writes the C header.

use crate::model::{Abi, Constant, Function, Parameter, REMOVED};

const TEMPLATE: &str = include_str!("../mpi.h.in");

/// Fills in the template's `@CONSTANTS@`, `@FUNCTIONS@` and `@VERSION@`. What follows its line `@MPICH@` or
/// `@STANDARD@` is for that ABI alone, up to `@BOTH@`.
pub fn header(abi: Abi) -> String {
    let (mut template, mut wanted) = (String::new(), true);
    for line in TEMPLATE.split_inclusive('\n') {
        match line.trim() {
            "@MPICH@" => wanted = abi == Abi::Mpich,
            "@STANDARD@" => wanted = abi == Abi::Standard,
            "@BOTH@" => wanted = true,
            _ => template.extend(wanted.then_some(line)),
        }
    }
    let constants: String = abi.constants().iter().map(definition).collect();
    let mut functions = abi.functions();
    // As in MPICH, the standard ABI's library has the removed calls, though the standard's header does not.
    functions.retain(|function| abi == Abi::Mpich || !REMOVED.contains(&&*function.name));
    let prototypes = |prefix| functions.iter().map(|function| function.prototype(prefix) + ";\n").collect();
    let prototypes: [String; 2] = ["", "P"].map(prototypes);
    template
        .replace("@CONSTANTS@\n", &constants)
        .replace("@FUNCTIONS@\n", &prototypes.join("\n"))
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
}

fn definition(constant: &Constant) -> String {
    let Constant { c_type, value, .. } = constant;
    // An integer has no cast, so that `#if` can read it.
    let value = match *c_type {
        "int" if value.starts_with('-') => format!("({value})"),
        "int" => value.to_string(),
        _ => format!("(({c_type}){value})"),
    };
    format!("#define {} {value}\n", constant.c_name())
}

impl Function {
    /// The C declaration of this function with `prefix` before its name, without a semicolon.
    pub fn prototype(&self, prefix: &str) -> String {
        let mut parameters: Vec<_> = self.parameters().map(declaration).collect();
        parameters.extend(self.variadic.then(|| "...".into()));
        let parameters = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
        format!("{} {prefix}{}({parameters})", self.returns.as_deref().unwrap_or("int"), self.c_name())
    }
}

fn declaration(Parameter { constant, base, stars, name, brackets }: &Parameter) -> String {
    // Declared as an array, it would have GCC warn that `MPI_UNWEIGHTED` is too short.
    let (stars, brackets) = if name.ends_with("weights") { (1, "") } else { (*stars, &**brackets) };
    format!("{}{base} {}{name}{brackets}", if *constant { "const " } else { "" }, "*".repeat(stars))
}
