//! Writes what the call hooks need: a description of each function, and its way into the hooks.

use crate::model::{Argument, Function, Parameter, functions, meaning_of};
use crate::rust::list;

/// The table of `hooks::Function`, for both ABIs.
pub fn descriptions() -> String {
    let functions = functions();
    let rows: String = functions.iter().map(description).collect();
    format!(
        "/// Every function, by its number.\npub static FUNCTIONS: [Function; {}] = [\n{rows}];\n",
        functions.len()
    )
}

fn description(function: &Function) -> String {
    let parameter =
        |it: &Parameter| format!("Parameter {{ name: {:?}, is_wide: {} }}", it.name, it.is_wide());
    let mut next = 0;
    let argument = |it: &Argument| {
        next += it.parameters.len();
        format!("(Meaning::{}, {})", meaning_of(it.kind), next - it.parameters.len())
    };
    format!(
        "    Function {{ name: {:?}, number: {}, body: {:?}, is_collective: {}, parameters: &[{}], arguments: &[{}] }},\n",
        function.c_name(),
        function.number,
        function.body,
        function.arguments.iter().any(|it| ["blocking", "nonblocking", "persistent"].contains(&it.kind)),
        list(function.parameters().map(parameter)),
        list(function.arguments.iter().filter(|it| !it.parameters.is_empty()).map(argument)),
    )
}

/// Turns the `code` of a function into code that runs it within the hooks, if they are on. Both ways are
/// jumps, so the test moves no argument.
pub(crate) fn hooked(function: &Function, signature: &str, code: &str) -> String {
    let names = list(function.parameters().map(|it| it.name.clone()));
    let words = list(function.parameters().map(|it| format!("{} as i64", it.name)));
    let around = |body| format!("hooks::around::<This>({}, &[{words}], &mut || {body})", function.number);
    let within_hooks = match function.returns {
        None => around(format!("plain({names})")),
        Some(_) => {
            let call = around(format!("{{ value = plain({names}); 0 }}"));
            format!("let mut value = Default::default(); {call}; value")
        }
    };
    format!(
        "    #[inline(never)]\n    unsafe extern \"C\" fn plain{signature} {{\n{code}    }}\n    \
         #[cold]\n    #[inline(never)]\n    unsafe extern \"C\" fn hooked{signature} {{ unsafe {{ {within_hooks} }} }}\n    \
         unsafe {{ if hooks::are_on() {{ hooked({names}) }} else {{ plain({names}) }} }}\n"
    )
}
