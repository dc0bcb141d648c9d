//! What the checker does with each function.

use crate::hooks::Function;
use weft::Mode;
use weft::diagnose::check::Patience;

#[derive(Clone, Copy)]
pub(super) enum Role {
    /// It is left alone: it must not wait, or what it gives is not the program's to free.
    Aloof,
    Send(Mode),
    Receive,
    /// Any other call that sends or receives a message.
    Transfer(Shape, Form),
    Complete(Patience),
    /// `MPI_Request_get_status`, which takes its request by value.
    Inquire,
    Start,
    FreeRequest,
    Collective,
    /// It is collective, but moves none of the program's data.
    Together,
    Access,
    Fence,
    EndEpoch,
    FreeWindow,
    Free,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Send(Mode),
    Receive,
    Claimed,
    Exchange,
    Replace,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

impl Role {
    pub(super) fn of(function: &Function) -> Self {
        use Form::*;
        let sends = [
            ("send", Mode::Standard),
            ("ssend", Mode::Synchronous),
            ("bsend", Mode::Buffered),
            ("rsend", Mode::Ready),
        ];
        let mode =
            |body: Option<&str>| sends.iter().find(|(name, _)| Some(*name) == body).map(|&(_, mode)| mode);
        let body = function.body;
        let send = (mode(Some(body)).map(Role::Send))
            .or(mode(body.strip_prefix('i')).map(|mode| Role::Transfer(Shape::Send(mode), Nonblocking)))
            .or(mode(body.strip_suffix("_init")).map(|mode| Role::Transfer(Shape::Send(mode), Persistent)));
        send.unwrap_or(match body {
            "abort" | "finalize" | "wtime" | "toint" | "fromint" | "comm_get_parent" => Role::Aloof,
            _ if body.starts_with("type_create_f90") => Role::Aloof,
            "recv" => Role::Receive,
            "irecv" => Role::Transfer(Shape::Receive, Nonblocking),
            "recv_init" => Role::Transfer(Shape::Receive, Persistent),
            "mrecv" => Role::Transfer(Shape::Claimed, Blocking),
            "imrecv" => Role::Transfer(Shape::Claimed, Nonblocking),
            "sendrecv" => Role::Transfer(Shape::Exchange, Blocking),
            "isendrecv" => Role::Transfer(Shape::Exchange, Nonblocking),
            "sendrecv_replace" => Role::Transfer(Shape::Replace, Blocking),
            "isendrecv_replace" => Role::Transfer(Shape::Replace, Nonblocking),
            "wait" | "waitall" | "waitany" | "waitsome" => Role::Complete(Patience::Waits),
            "test" | "testall" | "testany" | "testsome" => Role::Complete(Patience::Tests),
            "request_get_status" => Role::Inquire,
            _ if body.starts_with("request_get_status") => Role::Complete(Patience::Peeks),
            "start" | "startall" => Role::Start,
            "request_free" => Role::FreeRequest,
            _ if function.is_collective => Role::Collective,
            "comm_dup"
            | "comm_dup_with_info"
            | "comm_idup"
            | "comm_idup_with_info"
            | "comm_create"
            | "comm_split"
            | "comm_split_type"
            | "intercomm_create"
            | "intercomm_merge"
            | "cart_create"
            | "cart_sub"
            | "graph_create"
            | "dist_graph_create"
            | "dist_graph_create_adjacent"
            | "win_create"
            | "win_allocate"
            | "win_allocate_shared"
            | "win_create_dynamic"
            | "file_open"
            | "comm_spawn"
            | "comm_spawn_multiple"
            | "comm_accept"
            | "comm_connect" => Role::Together,
            "put" | "get" | "accumulate" | "get_accumulate" | "fetch_and_op" | "compare_and_swap" => {
                Role::Access
            }
            "win_fence" => Role::Fence,
            "win_complete" | "win_unlock" | "win_unlock_all" => Role::EndEpoch,
            "win_free" => Role::FreeWindow,
            "comm_free" | "comm_disconnect" | "type_free" => Role::Free,
            _ => Role::Other,
        })
    }
}
