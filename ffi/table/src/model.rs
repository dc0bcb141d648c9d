//! Reads the table.

use std::collections::HashMap;

const CONSTANTS: &str = include_str!("../constants.txt");
const STANDARD: &str = include_str!("../standard.txt");
const FUNCTIONS: &str = include_str!("../functions.txt");
const KINDS: &str = include_str!("../kinds.txt");
const MEANINGS: &str = include_str!("../meanings.txt");

pub struct Constant {
    /// Without its `MPI_`.
    pub name: &'static str,
    pub c_type: &'static str,
    pub value: &'static str,
}

impl Constant {
    pub fn c_name(&self) -> String {
        prefixed(self.name)
    }
}

fn prefixed(name: &str) -> String {
    if name.starts_with("MPIX_") { name.into() } else { format!("MPI_{name}") }
}

/// One C parameter, declared as `const base *name[]`.
pub struct Parameter {
    pub constant: bool,
    pub base: String,
    pub stars: usize,
    pub name: String,
    pub brackets: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Input,
    /// An input that is checked against the function's communicator.
    Relative,
    Output,
}

/// The C parameters that make up one input or output of a body.
pub(crate) struct Argument {
    pub kind: &'static str,
    pub role: Role,
    pub conversion: String,
    /// The conversion for a caller in Fortran, where that differs.
    pub in_fortran: Option<String>,
    pub parameters: Vec<Parameter>,
}

/// One exported function: a row of the table in one of its forms.
pub struct Function {
    /// Without its `MPI_`.
    pub name: String,
    /// The C type of a function that returns something other than an error code.
    pub returns: Option<String>,
    pub variadic: bool,
    /// Its index among the functions of both ABIs.
    pub(crate) number: usize,
    pub(crate) body: String,
    pub(crate) arguments: Vec<Argument>,
}

impl Function {
    pub fn c_name(&self) -> String {
        prefixed(&self.name)
    }

    /// The entry for a caller in Fortran, if the function must know its caller's language.
    pub(crate) fn fortran_entry(&self) -> Option<String> {
        self.arguments.iter().any(|it| it.in_fortran.is_some()).then(|| format!("weft_fortran_{}", self.name))
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.arguments.iter().flat_map(|argument| &argument.parameters)
    }
}

struct Kind {
    name: &'static str,
    conversion: &'static str,
    declarations: &'static str,
}

type Kinds = HashMap<&'static str, Kind>;

/// MPI-1's calls that MPI 3 removed.
pub(crate) const REMOVED: &[&str] = &[
    "Address",
    "Errhandler_create",
    "Errhandler_get",
    "Errhandler_set",
    "Type_extent",
    "Type_hindexed",
    "Type_hvector",
    "Type_lb",
    "Type_struct",
    "Type_ub",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    Mpich,
    Standard,
}

impl Abi {
    pub fn constants(self) -> Vec<Constant> {
        read_constants(if self == Abi::Mpich { CONSTANTS } else { STANDARD })
    }

    /// The standard ABI has no extensions, and none of Fortran's types.
    pub fn functions(self) -> Vec<Function> {
        let is_standard = |function: &Function| {
            let mut types = function.parameters().map(|it| &it.base).chain(&function.returns);
            !function.name.starts_with("MPIX_") && !types.any(|it| it == "MPI_Fint" || it == "MPI_F08_status")
        };
        functions().into_iter().filter(|function| self == Abi::Mpich || is_standard(function)).collect()
    }
}

pub fn constants() -> Vec<Constant> {
    Abi::Mpich.constants()
}

fn read_constants(text: &'static str) -> Vec<Constant> {
    let mut c_type = "";
    let mut constants = Vec::new();
    for line in lines(text) {
        match line.strip_prefix('[') {
            Some(heading) => c_type = heading.trim_end_matches(']'),
            None => {
                let (name, value) = first_word(line);
                constants.push(Constant { name, c_type, value });
            }
        }
    }
    constants
}

pub fn functions() -> Vec<Function> {
    let kinds = lines(KINDS).map(kind).collect();
    let mut rows: Vec<String> = Vec::new();
    for line in lines(FUNCTIONS) {
        match rows.last_mut() {
            Some(row) if line.starts_with(' ') => row.push_str(line),
            _ => rows.push(line.into()),
        }
    }
    let functions = rows.iter().flat_map(|row| forms(row, &kinds));
    functions.enumerate().map(|(number, function)| Function { number, ..function }).collect()
}

/// What the call hooks make of an argument of this kind.
pub(crate) fn meaning_of(kind: &str) -> &'static str {
    let found = lines(MEANINGS).map(first_word).find(|(_, kinds)| kinds.split(' ').any(|it| it == kind));
    found.map_or("Other", |(meaning, _)| meaning)
}

fn lines(text: &'static str) -> impl Iterator<Item = &'static str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

fn kind(line: &'static str) -> (&'static str, Kind) {
    let (name, rest) = first_word(line);
    let (conversion, declarations) = first_word(rest);
    (name, Kind { name, conversion, declarations })
}

/// Every function that one row stands for.
fn forms(row: &str, kinds: &Kinds) -> Vec<Function> {
    let (row, returns) = row.split_once("->").map_or((row, None), |(row, ty)| (row, Some(ty.trim())));
    let (head, uses) = first_word(row);
    let (name, body) = head.split_once('=').unwrap_or((head, head));
    let (refuses, body) = body.strip_prefix('!').map_or((false, body), |body| (true, body));
    let body = body.trim_start_matches("MPIX_").trim_end_matches('*').to_lowercase();
    let forms = match name.strip_suffix('*') {
        None => vec![(name.to_string(), "")],
        Some(name) => vec![
            (name.to_string(), "blocking"),
            (format!("I{}", name.to_lowercase()), "nonblocking >request"),
            (format!("{name}_init"), "persistent >request"),
        ],
    };
    let mut functions = Vec::new();
    for (name, more) in forms {
        let uses = uses.split_whitespace().chain(more.split_whitespace());
        let uses: Vec<_> = uses.map(|word| kind_and_names(word, kinds)).collect();
        let any_declares = |mark| uses.iter().any(|(kind, _)| kind.declarations.contains(mark));
        let function = |large| Function {
            name: if large { format!("{name}_c") } else { name.clone() },
            returns: returns.map(String::from),
            variadic: any_declares("..."),
            number: 0,
            body: body.clone(),
            arguments: uses.iter().map(|(kind, names)| argument(kind, names, large, refuses)).collect(),
        };
        functions.push(function(false));
        functions.extend(any_declares("|").then(|| function(true)));
    }
    functions
}

fn kind_and_names<'a>(word: &'a str, kinds: &'a Kinds) -> (&'a Kind, Vec<&'a str>) {
    let mut parts = word.split_terminator(['(', ',', ')']);
    let kind = parts.next().and_then(|name| kinds.get(name));
    (kind.unwrap_or_else(|| panic!("kinds.txt has no kind for `{word}`")), parts.collect())
}

fn argument(kind: &Kind, names: &[&str], large: bool, refuses: bool) -> Argument {
    let (role, conversion) = match kind.conversion.split_at(1) {
        _ if refuses => (Role::Input, "ignored"),
        ("@", conversion) => (Role::Relative, conversion),
        (">", conversion) => (Role::Output, conversion),
        _ => (Role::Input, kind.conversion),
    };
    let declarations = kind.declarations.split_terminator(", ").filter(|declaration| *declaration != "...");
    let mut parameters: Vec<_> = declarations.map(|declaration| parameter(declaration, large)).collect();
    assert!(
        names.is_empty() || names.len() == parameters.len(),
        "{names:?} do not fit {}",
        kind.declarations
    );
    for (parameter, name) in parameters.iter_mut().zip(names) {
        parameter.name = name.to_string();
    }
    let (conversion, in_fortran) =
        conversion.split_once('/').map_or((conversion, None), |(c, f)| (c, Some(f.into())));
    Argument { kind: kind.name, role, conversion: choose(conversion, large).into(), in_fortran, parameters }
}

fn parameter(declaration: &str, large: bool) -> Parameter {
    let plain = declaration.trim_start_matches("const ");
    let (base, declarator) = first_word(plain);
    let unstarred = declarator.trim_start_matches('*');
    let (name, brackets) = unstarred.split_at(unstarred.find('[').unwrap_or(unstarred.len()));
    Parameter {
        constant: plain != declaration,
        base: choose(base, large).into(),
        stars: declarator.len() - unstarred.len(),
        name: name.into(),
        brackets: brackets.into(),
    }
}

fn choose(either: &str, large: bool) -> &str {
    either.split_once('|').map_or(either, |(usual, larger)| if large { larger } else { usual })
}
