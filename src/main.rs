fn main() -> std::process::ExitCode {
    repot::main()
}
