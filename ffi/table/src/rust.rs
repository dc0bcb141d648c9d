//! Writes the Rust between a C caller and a body: the constants of an ABI, and its exported functions.

use crate::hooks::hooked;
use crate::model::{Abi, Argument, Constant, Function, Parameter, Role, constants, functions};

pub fn constants_trait() -> String {
    let constants = constants();
    let items: String = constants.iter().map(|it| format!("    const {}: i32;\n", identifier(it))).collect();
    let datatypes = constants.iter().filter(|it| it.c_type == "MPI_Datatype");
    let datatypes = list(datatypes.map(|it| format!("({:?}, Self::{})", it.c_name(), identifier(it))));
    format!(
        "/// MPI's constants in one ABI. Handles and special pointers are integers here.\n\
         pub trait Constants {{\n{items}    const DATATYPES: &[(&str, i32)] = &[{datatypes}];\n}}\n"
    )
}

/// Implements that trait for the type `This`.
pub fn constants_impl(abi: Abi) -> String {
    let values = abi.constants();
    // What an ABI lacks gets a value that no program has, with a low byte that no datatype has.
    let mut spare = 0x7f00_00ec..;
    let item = |it: &Constant| {
        let value = values.iter().find(|known| known.name == it.name).map(|known| known.value.to_string());
        let value = value.or_else(|| Some(spare.next()?.to_string())).unwrap_or_default();
        format!("    const {}: i32 = {value}_i64 as i32;\n", identifier(it))
    };
    format!("impl weft_ffi::Constants for This {{\n{}}}\n", constants().iter().map(item).collect::<String>())
}

fn identifier(Constant { name, .. }: &Constant) -> String {
    if name.starts_with(char::is_numeric) { format!("_{name}") } else { name.to_string() }
}

/// Every `PMPI_` function of the ABI `This`, with its weak `MPI_` alias.
pub fn exports(abi: Abi) -> String {
    let functions = abi.functions();
    let export = |function: &Function| {
        let name = function.c_name();
        definition(function, &format!("P{name}")) + &aliases(&format!("P{name}"), [name])
    };
    functions.iter().map(export).collect()
}

/// The entries of the functions that must know when their caller is Fortran.
pub fn fortran_entries() -> String {
    let entry = |mut function: Function| {
        let symbol = function.fortran_entry()?;
        for argument in &mut function.arguments {
            argument.conversion = argument.in_fortran.take().unwrap_or(argument.conversion.clone());
        }
        Some(definition(&function, &symbol))
    };
    functions().into_iter().filter_map(entry).collect()
}

/// Weak names for `symbol`, which must be defined in the same module.
pub(crate) fn aliases(symbol: &str, names: impl IntoIterator<Item = String>) -> String {
    let lines = list(names.into_iter().map(|name| format!("\".weak {name}\", \".set {name}, {symbol}\"")));
    format!("std::arch::global_asm!({lines});\n")
}

fn definition(function: &Function, symbol: &str) -> String {
    let parameters = list(function.parameters().map(|it| format!("{}: {}", it.name, rust_type(it))));
    let (returns, code) = match &function.returns {
        Some(c_type) => (base_type(c_type), infallible(function)),
        None => ("c_int", fallible(function)),
    };
    let mut code = hooked(function, &format!("({parameters}) -> {returns}"), &code);
    // Each attempt is a function of its own, so that none pays for the registers of the next.
    let names = list(function.parameters().map(|it| it.name.clone()));
    for tiny in express_attempts(&function.body).iter().rev() {
        code = format!(
            "    #[inline(never)]\n    unsafe extern \"C\" fn next({parameters}) -> c_int {{\n{code}    }}\n    \
             unsafe {{ if Express::<This, {tiny}>::{}({names}).is_some() {{ 0 }} else {{ next({names}) }} }}\n",
            function.body
        );
    }
    format!(
        "#[unsafe(no_mangle)]\npub unsafe extern \"C\" fn {symbol}({parameters}) -> {returns} {{\n{code}}}\n"
    )
}

/// The values of `TINY` with which `Express` is tried before a body, in order.
fn express_attempts(body: &str) -> &'static [bool] {
    match body {
        "send" | "isend" | "recv" => &[true, false],
        "irecv" | "put" | "get" | "accumulate" | "fetch_and_op" | "compare_and_swap" => &[false],
        _ => &[],
    }
}

fn infallible(function: &Function) -> String {
    format!(
        "    Calls::<This>::{}({})\n",
        function.body,
        list(function.parameters().map(|it| it.name.clone()))
    )
}

/// Checks every argument, and only then calls the body and stores what it returns.
fn fallible(function: &Function) -> String {
    let arguments = || function.arguments.iter().enumerate();
    let outputs = || arguments().filter(|(_, it)| it.role == Role::Output);
    let inputs = || arguments().filter(|(_, it)| it.role != Role::Output && it.conversion != "ignored");
    let subject = inputs().find(|(_, it)| ["comm", "comm_object", "requests"].contains(&&*it.conversion));

    let mut steps = Vec::new();
    // What the call is about goes first, since other arguments are checked against it.
    for (at, input) in
        subject.into_iter().chain(inputs().filter(|(at, _)| Some(*at) != subject.map(|it| it.0)))
    {
        let against = (input.role == Role::Relative).then(|| format!("&v{}", subject.expect("a subject").0));
        let named = list(input.parameters.iter().map(named).chain(against));
        steps.push(format!("let v{at} = Take::<This>::{}({named})?;", input.conversion));
    }
    for parameter in outputs().flat_map(|(_, output)| &output.parameters) {
        steps.push(format!("{}.non_null()?;", named(parameter)));
    }
    let [taken, given] = [list(inputs().map(value)), list(outputs().map(value))];
    let pattern = if given.is_empty() { "_".into() } else { format!("({given})") };
    let nulls: String = outputs().flat_map(|(_, output)| &output.parameters).filter_map(nulling).collect();
    steps.push(format!("let {pattern} = Calls::<This>::{}({taken}){nulls}?;", function.body));
    for (at, output) in outputs() {
        let places = list(output.parameters.iter().map(|it| it.name.clone()));
        steps.push(format!("Give::<This>::{}({places}, v{at});", output.conversion));
    }
    format!(
        "    let blamed = {};\n    let outcome = (|| unsafe {{\n        {}\n        Ok(())\n    }})();\n    \
         finish::<This>(outcome, &\"{}\", blamed)\n",
        blamed(function),
        steps.join("\n        "),
        function.c_name(),
    )
}

/// A constructor that fails gives the null handle, as MPICH's do.
fn nulling(Parameter { base, name, .. }: &Parameter) -> Option<String> {
    let kind = ["MPI_Comm", "MPI_Datatype", "MPI_Group", "MPI_Win"]
        .contains(&&**base)
        .then(|| base[4..].to_uppercase())?;
    Some(format!(
        ".inspect_err(|_| Give::<This>::handle({name}, <This as weft_ffi::Constants>::{kind}_NULL))"
    ))
}

/// The object whose handler gets the call's error, or else the handler that the call is given.
fn blamed(function: &Function) -> String {
    let inputs =
        || function.arguments.iter().filter(|it| it.role != Role::Output).flat_map(|it| &it.parameters);
    if let Some(Parameter { name, stars, .. }) = inputs().find(|it| it.base == "MPI_File") {
        let file = if *stars == 0 {
            format!("Some({name})")
        } else {
            format!("unsafe {{ {name}.as_ref() }}.copied()")
        };
        return format!("{file}.map(|file| This::from_int(Calls::<This>::file_toint(file)))");
    }
    let object = inputs().find(|it| ["MPI_Comm", "MPI_Session", "MPI_Win"].contains(&&*it.base));
    match object.or_else(|| inputs().find(|it| it.base == "MPI_Errhandler" && it.stars == 0)) {
        Some(Parameter { name, stars: 0, .. }) => format!("Some({name})"),
        Some(Parameter { name, .. }) => format!("unsafe {{ {name}.as_ref() }}.copied()"),
        None => "None".into(),
    }
}

fn value((at, _): (usize, &Argument)) -> String {
    format!("v{at}")
}

fn named(Parameter { name, .. }: &Parameter) -> String {
    format!("Arg::new(&\"{name}\", {name})")
}

pub(crate) fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// Every pointer is `*mut`, and an array of arrays is flat: the machine sees no difference.
fn rust_type(parameter: &Parameter) -> String {
    let stars = parameter.stars + usize::from(!parameter.brackets.is_empty());
    "*mut ".repeat(stars) + base_type(&parameter.base)
}

fn base_type(c_type: &str) -> &'static str {
    match c_type {
        "int" | "MPI_Fint" => "c_int",
        "char" | "void" => "u8",
        "double" => "f64",
        "MPI_Aint" | "MPI_Count" | "MPI_Offset" => "i64",
        "MPI_File" => "isize",
        "MPI_Status" | "MPI_F08_status" => "<This as Abi>::Status",
        _ if c_type.contains("_function") => "u8",
        "MPI_T_cb_safety" | "MPI_T_source_order" => "c_int",
        _ if c_type.starts_with("MPI_T_") => "i64",
        _ => "<This as Abi>::Handle",
    }
}
