from thapi_py.reader._direct import Reader as Reader
