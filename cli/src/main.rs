fn main() -> std::process::ExitCode {
    squall_cli::main()
}
