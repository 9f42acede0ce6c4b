from stgraph_kd.cli import main

if __name__ == "__main__":
    main()
