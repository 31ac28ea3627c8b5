from samplegd_jobs.main import main

main()
