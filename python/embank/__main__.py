from embank._command import main

main()
